"""Builds fp16 ResNet-18 at 1x3x256x340 for five GPUs: how near its kernels come to the limits, and what
share of a build the checks take.

    python -m benchmarks.limits [ARCH ...]
"""

import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.cache import cache_path
from pipeline.checks.launch import launch_problems, registers_allocated
from pipeline.cli.output import table
from pipeline.config.platforms import resolve_platform
from pipeline.config.types import Model, Target
from pipeline.model.source import fingerprint
from pipeline.progress import Reporter
from pipeline.release.build import build
from pipeline.release.parts import build_runtime
from pipeline.toolchain.choose import choose_toolchain

ARCHS = ("sm_53", "sm_61", "sm_72", "sm_75", "sm_87")
MODEL = Model("resnet18", "example://resnet18", {"input": (1, 3, 256, 340)}, precision="fp16")
HEADER = (
    "arch",
    "kernels",
    "over a limit",
    "spilling",
    "registers a block",
    "shared bytes",
    "build",
    "checks",
)


class Stopwatch(Reporter):
    def __init__(self) -> None:
        self.checking = 0.0

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        if title.startswith("Check"):
            self.checking += time.perf_counter() - started


@contextmanager
def nothing_compiled_yet() -> Iterator[None]:
    """A cache with the real one's toolchains and models, and none of its kernels or bundles."""
    real = cache_path()
    with tempfile.TemporaryDirectory() as folder:
        for part in real.iterdir():
            if part.name not in ("kernels", "bundles"):
                Path(folder, part.name).symlink_to(part)
        os.environ["JETSHIP_CACHE"] = folder
        try:
            yield
        finally:
            os.environ["JETSHIP_CACHE"] = str(real)


def measure(arch: str) -> list[object]:
    platform = resolve_platform(arch=arch)
    assert platform.gpu
    toolchain = choose_toolchain(platform, "native")
    toolchain.ensure(Reporter())
    build_runtime(toolchain, Reporter())
    fingerprint(MODEL, Reporter())
    stopwatch = Stopwatch()
    with nothing_compiled_yet():
        started = time.perf_counter()
        built = build(Target(arch, platform, (MODEL,)), MODEL, "native", stopwatch)
        seconds = time.perf_counter() - started
    kernels, limits = built.bundle.manifest.compiled.kernels, platform.gpu.limits
    registers = max(registers_allocated(k.resources.registers, math.prod(k.block)) for k in kernels)
    shared = max(k.resources.static_shared + k.dynamic_shared for k in kernels)
    return [
        arch,
        len(kernels),
        sum(bool(launch_problems(kernel, limits)) for kernel in kernels),
        sum(kernel.resources.spill_stores > 0 for kernel in kernels),
        f"{registers:,} of {limits.registers_per_block:,}",
        f"{shared:,} of {limits.shared_per_block:,}",
        f"{seconds:.1f} s",
        f"{stopwatch.checking:.2f} s ({stopwatch.checking / seconds:.1%})",
    ]


if __name__ == "__main__":
    print(table(HEADER, [measure(arch) for arch in sys.argv[1:] or ARCHS]))
