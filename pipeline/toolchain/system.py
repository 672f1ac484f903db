"""The TVM, g++ and CUDA toolkit that are already installed, for hosts with no network."""

import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from pipeline.cache import is_intact
from pipeline.compiler.tools import Tools, find_cuda
from pipeline.errors import BuildError
from pipeline.hardware import Gpu, Platform
from pipeline.hardware.tables import OLDEST_GLIBC, dotted
from pipeline.progress import Reporter
from pipeline.toolchain.jobs import job_environment
from pipeline.toolchain.layers import layer_prefix
from pipeline.toolchain.native import machine_glibc
from pipeline.toolchain.pins import digest, load_layer
from pipeline.toolchain.process import run_job
from pipeline.toolchain.session import Session, process_session
from pipeline.toolchain.stack import can_target

_OLDEST_GCC = 11  # TVM's headers are C++20.
# Under the compiler's prefix: Debian's and Ubuntu's place, then conda's and Arch's, then Fedora's.
_GCC_LICENCES = (
    "share/doc/gcc-{major}-base/copyright",
    "share/licenses/*gcc*/RUNTIME.LIBRARY.EXCEPTION",
    "share/licenses/*gcc*/COPYING.RUNTIME",
)


@dataclass(frozen=True)
class _Installed:
    tools: Tools
    versions: tuple[str, ...]


@dataclass(frozen=True)
class SystemToolchain:
    kind: ClassVar[str] = "system"
    platform: Platform

    @property
    def identity(self) -> str:
        return digest(self._installed, machine_glibc())

    @property
    def host_identity(self) -> str:
        tools = self._installed.tools
        return digest(
            tools.cxx, tools.gcc_licence, tools.httplib, self._installed.versions[:3], machine_glibc()
        )

    @property
    def description(self) -> str:
        return ", ".join(self._installed.versions)

    def reachable(self, platform: Platform) -> Platform:
        """The installed g++ links against this machine's glibc. A target that names one keeps it."""
        return replace(platform, glibc=machine_glibc()) if platform.glibc == OLDEST_GLIBC else platform

    def is_current(self) -> bool:
        return True

    def ensure(self, reporter: Reporter) -> None:
        reporter.log(f"Installed tools: {self.description}")
        if self._installed.tools.gcc_licence is None:
            reporter.warn(
                "The installed g++ came without its licence, so the bundle has no notice for libstdc++ "
                "and libgcc. --toolchain native has one."
            )
        if self._installed.tools.httplib is None:
            reporter.warn(
                "The release has no `serve`, as cpp-httplib is not in the cache. Any build with "
                "--toolchain native fetches it."
            )

    def environment(self) -> dict[str, str]:
        inherited = dict(os.environ)
        if path := inherited.get("PYTHONPATH"):
            inherited["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in path.split(os.pathsep))
        return inherited | job_environment(self._installed.tools)

    def run(self, job: str, inputs: Path, outputs: Path, reporter: Reporter) -> None:
        run_job(sys.executable, self.environment(), job, inputs, outputs, reporter)

    def session(self, job: str, reporter: Reporter) -> AbstractContextManager[Session]:
        return process_session(sys.executable, self.environment(), job, reporter)

    @cached_property
    def _installed(self) -> _Installed:
        if self.platform.machine != os.uname().machine:
            raise _unfit(
                f"It builds for this machine's CPU alone, and the target's is {self.platform.machine}."
            )
        tvm, tvm_version = _find_package("apache-tvm", "tvm")
        tvm_ffi, ffi_version = _find_package("apache-tvm-ffi", "tvm_ffi")
        cc, cxx = _find_program("gcc"), _find_program("g++")
        gcc_version = _output_of(cxx, "-dumpfullversion", "-dumpversion")
        major = int(gcc_version.split(".")[0])
        if major < _OLDEST_GCC:
            raise _unfit(f"g++ is {gcc_version}.", f"Install g++ {_OLDEST_GCC} or later")
        versions = [tvm_version, ffi_version, f"g++ {gcc_version}"]
        cuda = None
        if self.platform.gpu:
            cuda, cuda_version = _find_toolkit(self.platform.gpu)
            versions.append(cuda_version)
        licence, http = _find_gcc_licence(cxx, major), layer_prefix(load_layer("http"))
        httplib = str(http) if is_intact(http) else None  # This toolchain downloads nothing.
        tools = Tools((cc,), (cxx,), tvm, tvm_ffi, cuda, gcc_licence=licence, httplib=httplib)
        return _Installed(tools, tuple(versions))


def _unfit(reason: str, mend: str = "") -> BuildError:
    cure = f"{mend}, or use --toolchain native." if mend else "Use --toolchain native."
    return BuildError("toolchain-unfit", f"The system toolchain does not fit. {reason}", cure)


def _output_of(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise _unfit(f"{command[0]} does not run: {error}", "Install it again") from error


def _find_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise _unfit(f"There is no {name} on PATH.", f"Install {name}")


def _find_gcc_licence(cxx: str, major: int) -> str | None:
    """Asks the compiler for its prefix, since the one on PATH may be a wrapper such as ccache."""
    prefix = Path(_output_of(cxx, "-print-libgcc-file-name"), "../../../../..").resolve()
    found = (file for place in _GCC_LICENCES for file in sorted(prefix.glob(place.format(major=major))))
    return next(map(str, found), None)


def _find_package(distribution: str, module: str) -> tuple[str, str]:
    pinned = next(pin.version for pin in load_layer("python").pins if pin.name == distribution)
    spec = importlib.util.find_spec(module)
    try:
        version = importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        version = "not installed"
    if version != pinned or spec is None or spec.origin is None:
        raise _unfit(f"{distribution} is {version}.", f"Run `pip install {distribution}=={pinned}`")
    return str(Path(spec.origin).absolute().parent), f"{distribution} {version}"


def _find_toolkit(gpu: Gpu) -> tuple[str, str]:
    nvcc = shutil.which("nvcc")
    usual = Path(nvcc).resolve().parents[1] if nvcc else Path("/usr/local/cuda")
    root = Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or usual)
    if not root.is_dir():
        raise _unfit(f"There is no CUDA toolkit in {root}.", "Set CUDA_HOME to the toolkit's folder")
    tools = find_cuda(root)
    # NVRTC's version decides. A wheel's is not in its name, and our old layers have a later ptxas.
    named = re.search(r"so\.((\d+)\.(\d+)\.\d+)$", tools.nvrtc.resolve().name)
    release = named or re.search(r"V((\d+)\.(\d+)\.\d+)", _output_of(str(tools.ptxas), "--version"))
    if release is None:
        raise _unfit(f"{tools.ptxas} does not tell its version.", "Install the CUDA toolkit again")
    if not can_target((int(release[2]), int(release[3])), gpu):
        raise _unfit(
            f"CUDA {release[1]} cannot build {gpu.arch} for a CUDA {dotted(gpu.cuda)} driver.",
            "Set the target's `cuda` to what its driver reports",
        )
    return str(root), f"CUDA {release[1]}"
