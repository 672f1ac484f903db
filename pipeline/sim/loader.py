"""The stand-in driver's cuModuleLoadDataEx, run as a process: `loader GPU_AS_JSON < IMAGE`.

It prints a CUresult, and then either why, or the twin's path and two lines a kernel: its name, and
its registers, static shared memory and launch bound.
"""

import hashlib
import os
import sys

import msgspec

from pipeline.cache import cache_path, seems_whole
from pipeline.errors import JetshipError, RefusedError
from pipeline.hardware import Gpu
from pipeline.kernels.protocol import CUDA_SOURCE_FILE, RESULT_FILE, CompileResult
from pipeline.progress import Reporter
from pipeline.sim.code_rules import refusal
from pipeline.sim.translate import launch_bounds
from pipeline.sim.twin import SANITIZE_VARIABLE, build_twin

_NOT_SUPPORTED = 801
_ELF_HEADER_BYTES = 64
_ELF_SECTION_COUNT = slice(60, 62)


def answer(image: bytes, gpu: Gpu) -> str:
    code = _linked_ptx(image) or image
    if refused := refusal(image, gpu) or refusal(code, gpu):
        return f"{refused.status}\n{refused.why}"
    try:
        return "\n".join(["0", *_describe(code, gpu)])
    except JetshipError as error:
        return f"{_NOT_SUPPORTED}\n{error.message}"


def _linked_ptx(image: bytes) -> bytes:
    """The PTX in a cubin from native/driver/linker.cc, which unlike a real one has no sections."""
    header, rest = image[:_ELF_HEADER_BYTES], image[_ELF_HEADER_BYTES:]
    return rest if header.startswith(b"\x7fELF") and not any(header[_ELF_SECTION_COUNT]) else b""


def _describe(image: bytes, gpu: Gpu) -> list[str]:
    folder = cache_path("cuda-source", hashlib.sha256(image).hexdigest())
    if not seems_whole(folder):
        raise RefusedError(
            "sim-source-missing",
            f"The simulated GPU needs the CUDA source of these kernels, which is not whole in {folder}.",
        )
    source = (folder / CUDA_SOURCE_FILE).read_text()
    compiled = msgspec.json.decode((folder / RESULT_FILE).read_bytes(), type=CompileResult)
    resources = {kernel.name: kernel.resources for kernel in compiled.kernels}
    lines = [str(build_twin(source, gpu.sm, Reporter(), sanitize=os.environ.get(SANITIZE_VARIABLE) == "1"))]
    for name, bound in launch_bounds(source).items():
        if used := resources.get(name):
            lines += [name, f"{used.registers} {used.static_shared} {bound or gpu.limits.threads_per_block}"]
    return lines


if __name__ == "__main__":
    printed = answer(sys.stdin.buffer.read(), msgspec.json.decode(sys.argv[1], type=Gpu))
    sys.stdout.buffer.write(os.fsencode(printed))
