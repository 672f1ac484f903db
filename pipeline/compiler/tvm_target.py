"""TVM's description of a platform. Nothing in it comes from the build machine."""

from typing import Any

import tvm

from pipeline.hardware import Platform

# At 256 threads a block, each may have 128 registers even on a Nano.
GENERIC_THREADS = 256


def host_target(platform: Platform) -> Any:
    description: dict[str, Any] = {"kind": "llvm", "mtriple": platform.mtriple}
    if platform.mcpu:
        description["mcpu"] = platform.mcpu
    if platform.mattr:
        description["mattr"] = list(platform.mattr)
    return tvm.target.Target(description)


def tvm_target(platform: Platform, threads: int = GENERIC_THREADS) -> Any:
    host = host_target(platform)
    if platform.gpu is None:
        return host.with_host(host)
    description = {
        "kind": "cuda",
        "arch": platform.gpu.arch,
        "max_num_threads": threads,
        "max_threads_per_block": threads,
        "max_shared_memory_per_block": platform.gpu.limits.static_shared_per_block,
    }
    return tvm.target.Target(description, host=host)
