"""A twin is CUDA source compiled for this machine's CPU, as a library that the engine loads."""

import re
from functools import cache
from pathlib import Path

from pipeline.cache import cached_folder
from pipeline.progress import Reporter
from pipeline.sim import programs
from pipeline.sim.translate import translate, unsupported
from pipeline.toolchain.pins import digest

_FLAGS = (
    *("-std=c++17", "-shared", "-fPIC", "-nostdlib", "-w", "-fno-exceptions", "-fno-threadsafe-statics"),
    # Compiling takes longer than running, and higher levels gain little on unrolled kernels.
    *("-O1", "-fno-strict-aliasing", "-fno-math-errno", "-fwrapv"),
    # A GPU faults on a misaligned vector, where this CPU would not.
    *("-fsanitize=alignment", "-fsanitize-trap=alignment"),
)
# The hooks are the engine's own, in native/engine/sanitizer.cc.
_SANITIZING_FLAGS = ("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0")
SANITIZE_VARIABLE = "JETSHIP_SIM_SANITIZE"
_MISSING_NAME = re.compile(r"'(\w+)' (?:was not declared|has not been declared|does not name a type)")


def build_twin(source: str, sm: int, reporter: Reporter, sanitize: bool) -> Path:
    """Cached by content. Raises RefusedError, naming it, for a CUDA feature that is not simulated."""
    translated = translate(source)
    flags = (*_FLAGS, *_cpu_flags(), *(_SANITIZING_FLAGS if sanitize else ()), f"-D__CUDA_ARCH__={sm}0")

    def fill(folder: Path) -> None:
        (folder / "twin.cc").write_text(translated)
        files = [f"-iquote{programs.NATIVE}/twin", f"{folder}/twin.cc", "-lgcc", f"-o{folder}/twin.so"]
        complaints = programs.run_compiler(programs.compiler("x86_64", "g++", reporter), [*flags, *files])
        if complaints is not None:
            error = unsupported(_offence(complaints))
            error.log = complaints
            raise error

    key = digest(translated, flags, programs.sources_digest("twin/*.h"))
    return cached_folder("sim-twins", key, fill)[0] / "twin.so"


def _offence(complaints: str) -> str:
    if names := sorted(set(_MISSING_NAME.findall(complaints))):
        return "kernels that use " + ", ".join(names[:8])
    first = re.search(r"error: (.*)", complaints)
    return f"these kernels ({first[1] if first else complaints.strip()})"


@cache
def _cpu_flags() -> tuple[str, ...]:
    features = Path("/proc/cpuinfo").read_text().split()
    return tuple(f"-m{feature}" for feature in ("avx2", "fma", "f16c") if feature in features)
