"""The modules that TVM serializes inside model.so."""

import struct
from dataclasses import dataclass

from pipeline.checks.elf import Elf

BLOB_SYMBOL = "__tvm_ffi__library_bin"
FUNCTION_PREFIX = "__tvm_ffi_"
VM_KIND = "relax.VMExecutable"
CALLED_BY_NAME = 0  # The kind of an entry in the VM's function table that holds no bytecode.


@dataclass(frozen=True)
class CudaModule:
    kernels: tuple[str, ...]
    code: bytes


@dataclass(frozen=True)
class TvmLibrary:
    cuda_modules: tuple[CudaModule, ...]
    calls: tuple[str, ...]  # The functions that its bytecode looks up by name.


class _Stream:
    """Little-endian values, with a 64-bit length before each string and list."""

    def __init__(self, data: memoryview) -> None:
        self._data = data

    def take(self, size: int) -> memoryview:
        if size > len(self._data):
            raise ValueError("its serialized modules are cut short")
        taken, self._data = self._data[:size], self._data[size:]
        return taken

    def number(self, layout: str = "<Q") -> int:
        return int(struct.unpack(layout, self.take(struct.calcsize(layout)))[0])

    def block(self, item_size: int = 1) -> memoryview:
        return self.take(self.number() * item_size)

    def text(self) -> str:
        return str(self.block(), "utf-8")

    def texts(self) -> list[str]:
        return [self.text() for _ in range(self.number())]


def read_tvm_library(library: Elf) -> TvmLibrary:
    blob = library.data_at(BLOB_SYMBOL)
    if blob is None:
        raise ValueError("it holds no TVM executable")
    stream = _Stream(_Stream(blob).block())
    modules = len(stream.block(8)) // 8 - 1  # The import tree's row offsets, then its children.
    stream.block(8)
    cuda_modules, calls = [], []
    for _ in range(modules):
        kind = stream.text()
        if kind == "_lib":  # The machine code itself.
            continue
        body = _Stream(stream.block())
        if kind == "cuda":
            cuda_modules.append(_cuda_module(body))
        elif kind == VM_KIND:
            calls += _vm_calls(body)
        else:
            raise ValueError(f"it holds a {kind!r} module, which the runtime cannot load")
    return TvmLibrary(tuple(cuda_modules), tuple(calls))


def _cuda_module(stream: _Stream) -> CudaModule:
    stream.text()  # The format's label, which says "cuda" whatever the code is.
    kernels = []
    for _ in range(stream.number()):
        kernels.append(stream.text())
        stream.text()  # The name again, the arguments' types, launch tags, and extra tags.
        stream.block(4)
        stream.texts()
        stream.block(4)
    return CudaModule(tuple(kernels), bytes(stream.block()))


def _vm_calls(stream: _Stream) -> list[str]:
    stream.number()  # The magic number and the version.
    stream.text()
    calls = []
    for _ in range(stream.number()):
        kind, name = stream.number("<i"), stream.text()
        stream.take(4 * 8)  # First and last instruction, and the counts of arguments and registers.
        stream.texts()
        if kind == CALLED_BY_NAME:
            calls.append(name)
    return calls
