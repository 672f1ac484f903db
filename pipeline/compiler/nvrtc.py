"""The few calls of NVIDIA's run-time compiler that jetship needs. It works with no GPU."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pipeline.errors import BuildError
from pipeline.hardware import Version

_SOURCE_NAME = b"kernels.cu"


@dataclass(frozen=True)
class Output:
    code: bytes
    log: str


class Nvrtc:
    def __init__(self, library: Path) -> None:
        try:
            # NVRTC opens its builtins by name, and finds them only if they are on the path or loaded.
            for builtins in sorted(library.parent.glob("libnvrtc-builtins.so.*")):
                ctypes.CDLL(str(builtins))
            self._library = ctypes.CDLL(str(library))
        except OSError as error:
            cure = "Install the CUDA toolkit again, or use another --toolchain."
            raise BuildError("toolchain-unfit", f"Could not load NVRTC: {error}", cure) from error
        self._library.nvrtcGetErrorString.restype = ctypes.c_char_p

    @property
    def version(self) -> Version:
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        return major.value, minor.value

    def compile(self, source: str, options: Sequence[str], form: Literal["PTX", "CUBIN"]) -> Output:
        program = ctypes.c_void_p()
        self._call("nvrtcCreateProgram", ctypes.byref(program), source.encode(), _SOURCE_NAME, 0, None, None)
        try:
            argv = (ctypes.c_char_p * len(options))(*map(str.encode, options))
            status = self._library.nvrtcCompileProgram(program, len(options), argv)
            log = self._get(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status:
                raise rejected("NVRTC", log or self._library.nvrtcGetErrorString(status).decode())
            code = self._get(program, form)
            return Output(code.rstrip(b"\0") if form == "PTX" else code, log)
        finally:
            self._library.nvrtcDestroyProgram(ctypes.byref(program))

    def _get(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"nvrtcGet{what}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self._call(f"nvrtcGet{what}", program, buffer)
        return buffer.raw

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise rejected("NVRTC", f"{name}: {self._library.nvrtcGetErrorString(status).decode()}")


def rejected(tool: str, log: str) -> BuildError:
    """Keeps the pages of a compiler's output for the log, and shows its first error."""
    lines = [line.strip() for line in log.splitlines() if line.strip()] or ["no message"]
    first = next((line for line in lines if "error" in line or "fatal" in line), lines[0])
    return BuildError(
        "cuda-compile-failed",
        f"{tool} rejected the GPU code: {first[:300]}",
        "The log has all its messages. If the model is fp16, try `precision: fp32`.",
        log=log,
    )
