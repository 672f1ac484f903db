"""Rewrites CUDA source as C++ for native/twin/cuda.h. Kernel bodies stay as they are."""

import itertools
import re

from pipeline.errors import RefusedError

_SUPPLIED_HEADERS = frozenset(
    {"cstdint", "type_traits", "cuda.h", "cuda_fp16.h", "math_constants.h", "stdint.h"}
)
_INTRINSICS = re.compile(r"// begin jetship intrinsics$.*?// end jetship intrinsics$", re.S | re.M)
_CONDITIONAL = re.compile(r"\s*#\s*(if|endif)")
_DP4A = re.compile(
    r"^#if defined\(__CUDA_ARCH__\) && \(__CUDA_ARCH__ >= 610\)$.*?^#endif // __CUDA_ARCH__ >= 610",
    re.S | re.M,
)
_ASM = re.compile(r'\b(?:asm|__asm__)\s*(?:volatile|__volatile__)?\s*\(\s*"([^"]*)')
_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]*<([^>]+)>", re.M)
_KERNEL = re.compile(
    r'extern "C" __global__ void\s+(?:__launch_bounds__\((?P<bound>\d+)[^)]*\)\s*)?'
    r"(?P<name>\w+)\s*\([^)]*\)\s*(?P<end>[{;])"
)
_SHARED = re.compile(
    r"(?P<dynamic>extern\s+)?__shared__\s+(?:(?:alignas|__align__)\(\d+\)\s*)?"
    r"(?P<type>[\w ]+?)\s+(?P<name>\w+)\s*(?P<extents>(?:\[[^\]]*\])*);"
)


def unsupported(what: str) -> RefusedError:
    return RefusedError(
        "sim-unsupported",
        f"The simulated GPU cannot run {what}.",
        "This says nothing against the release: deploy it to a real device.",
    )


def launch_bounds(source: str) -> dict[str, int | None]:
    """Each kernel, and the most threads a block that it was compiled for."""
    return {kernel["name"]: int(kernel["bound"] or 0) or None for kernel in _KERNEL.finditer(source)}


def translate(source: str) -> str:
    """Raises RefusedError for a header or PTX instruction that is not simulated."""
    has_intrinsics = bool(_INTRINSICS.search(source))
    kernels = "".join(f"SIM_KERNEL({name}), " for name in launch_bounds(source))
    source = _INTRINSICS.sub(_without_ptx, source)
    source = _DP4A.sub("", source)  # TVM defines these wherever there is an int8 vector, used or not.
    source = _INCLUDE.sub(_drop_include, source)
    if assembly := _ASM.search(source):
        raise unsupported(f"the inline PTX `{assembly[1].strip()}`")
    return "\n".join(
        [
            '#include "cuda.h"',
            '#include "intrinsics.h"' if has_intrinsics else "",
            *map(_place_shared_memory, _KERNEL.sub(_enter_kernel, source).split("\0")),
            f'extern "C" const SimKernel sim_kernels[] = {{{kernels}SimKernel{{}}}};',
        ]
    )


def _without_ptx(intrinsics: re.Match[str]) -> str:
    """intrinsics.h replaces each outermost #if section that holds PTX; the rest runs as written."""
    kept, section, depth = "", "", 0
    for line in intrinsics[0].splitlines(keepends=True):
        section += line
        if directive := _CONDITIONAL.match(line):
            depth += 1 if directive[1] == "if" else -1
        if depth == 0:
            kept += "" if directive and _ASM.search(section) else section
            section = ""
    return kept


def _drop_include(include: re.Match[str]) -> str:
    # TVM's cuda/std headers are under an #ifdef for NVRTC.
    if include[1] in _SUPPLIED_HEADERS or include[1].startswith("cuda/std/"):
        return ""
    raise unsupported(f"kernels that need <{include[1]}>")


def _enter_kernel(kernel: re.Match[str]) -> str:
    """Also marks the start of each kernel with a NUL."""
    signature = kernel[0].removeprefix('extern "C" ')
    return f"\0{signature} SIM_ENTER_KERNEL" if kernel["end"] == "{" else signature


def _place_shared_memory(kernel: str) -> str:
    slots = itertools.count()

    def place(shared: re.Match[str]) -> str:
        element, name, extents = shared["type"], shared["name"], shared["extents"]
        if shared["dynamic"]:
            return f"auto* const {name} = ({element}*)sim_dynamic_shared();"
        memory = f"sim_static_shared({next(slots)}, sizeof({element}{extents}))"
        return f"auto& {name} = *({element}(*){extents}){memory};"

    return _SHARED.sub(place, kernel)
