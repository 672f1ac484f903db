"""The environment under which the stand-in libcuda.so.1 is a given GPU."""

import os
import shlex
import sys
from pathlib import Path

import msgspec

from pipeline.cache import cache_path
from pipeline.hardware import Gpu
from pipeline.progress import Reporter
from pipeline.sim import programs
from pipeline.sim.twin import SANITIZE_VARIABLE


def driver_environment(gpu: Gpu, memory: int, free: int, reporter: Reporter) -> dict[str, str]:
    """Sizes are in bytes. The library's own folder is for the caller to put on the search path."""
    limits = gpu.limits
    properties = {
        "sm": gpu.sm,
        "major": gpu.sm // 10,
        "minor": gpu.sm % 10,
        "driver": gpu.cuda[0] * 1000 + gpu.cuda[1] * 10,
        "tegra": int(gpu.tegra),
        "multiprocessors": gpu.multiprocessors,
        "memory": memory,
        "free": free,
        "registers": limits.registers_per_block,
        "shared": limits.shared_per_block,
        "static_shared": limits.static_shared_per_block,
        "threads": limits.threads_per_block,
        **{f"block{axis}": size for axis, size in enumerate(limits.block)},
        **{f"grid{axis}": size for axis, size in enumerate(limits.grid)},
    }
    return {
        "JETSHIP_SIM_GPU": " ".join(f"{name}={value}" for name, value in properties.items()),
        "JETSHIP_SIM_ENGINE": shlex.join(["exec", str(programs.engine(reporter))]),
        "JETSHIP_SIM_LOADER": _loader_command(gpu),
    }


def _loader_command(gpu: Gpu) -> str:
    # The driver starts it with an empty environment, since the board's is not this machine's.
    passed_on = ("LD_LIBRARY_PATH", "TMPDIR", SANITIZE_VARIABLE)
    inherited = {name: os.environ[name] for name in passed_on if name in os.environ}
    settings = {**inherited, "JETSHIP_CACHE": cache_path(), "PYTHONPATH": Path(__file__).parents[2]}
    exports = shlex.join(["export", *(f"{name}={value}" for name, value in settings.items())])
    loader = [sys.executable, "-P", "-m", "pipeline.sim.loader", msgspec.json.encode(gpu).decode()]
    return f"{exports}; exec {shlex.join(loader)}"
