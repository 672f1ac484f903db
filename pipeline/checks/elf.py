"""What an ELF file is for, and what it asks of the system."""

import io
from dataclasses import dataclass

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from elftools.elf.hash import ELFHashSection, GNUHashSection
from elftools.elf.sections import Symbol, SymbolTableSection

MAGIC = b"\x7fELF"
MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_ARM": "arm", "EM_386": "i386"}


@dataclass(frozen=True)
class ElfFacts:
    path: str
    machine: str  # As `uname -m` prints it.
    bits: int
    libraries: tuple[str, ...]
    search_paths: tuple[str, ...]
    glibc: tuple[int, ...]  # The newest symbol version needed; empty if none.
    glibcxx: tuple[int, ...]


class Elf:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._file = ELFFile(io.BytesIO(data))
        self._sections = list(self._file.iter_sections())

    def facts(self, path: str) -> ElfFacts:
        tags = [tag for s in self._sections if isinstance(s, DynamicSection) for tag in s.iter_tags()]
        searched = (getattr(tag, name, "") for tag in tags for name in ("rpath", "runpath"))
        machine = str(self._file["e_machine"])
        return ElfFacts(
            path=path,
            machine=MACHINES.get(machine, machine),
            bits=self._file.elfclass,
            libraries=tuple(name for tag in tags if (name := getattr(tag, "needed", None))),
            search_paths=tuple(folder for paths in searched for folder in paths.split(":") if folder),
            glibc=self._newest_version("GLIBC_"),
            glibcxx=self._newest_version("GLIBCXX_"),
        )

    def defines(self, name: str) -> bool:
        return self._symbol(name) is not None

    def data_at(self, name: str) -> memoryview | None:
        """The file from where the symbol's data begins."""
        symbol = self._symbol(name)
        if symbol is None:
            return None
        return memoryview(self.data)[next(self._file.address_offsets(symbol["st_value"])) :]

    def unversioned_imports(self) -> list[str]:
        """Symbols that the linker found in no system library, so that the release must define them."""
        versions = self._file.get_section_by_name(".gnu.version")
        indices = versions.data() if versions else b""
        table = self._file.get_section_by_name(".dynsym")
        return [
            symbol.name
            for i, symbol in enumerate(table.iter_symbols() if isinstance(table, SymbolTableSection) else ())
            if symbol["st_shndx"] == "SHN_UNDEF"
            and symbol["st_info"]["bind"] == "STB_GLOBAL"
            and int.from_bytes(indices[2 * i : 2 * i + 2], "little") <= 1
        ]

    def _symbol(self, name: str) -> Symbol | None:
        for section in self._sections:
            if isinstance(section, GNUHashSection | ELFHashSection):
                symbol = section.get_symbol(name)
                return symbol if symbol is not None and symbol["st_shndx"] != "SHN_UNDEF" else None
        return None

    def _newest_version(self, prefix: str) -> tuple[int, ...]:
        names = (
            needed.name.removeprefix(prefix).split(".")
            for section in self._sections
            if isinstance(section, GNUVerNeedSection)
            for _, versions in section.iter_versions()
            for needed in versions
            if needed.name.startswith(prefix)
        )
        return max((tuple(map(int, parts)) for parts in names if parts[0].isdigit()), default=())
