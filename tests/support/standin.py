"""Runs CUDA kernels on the simulated GPU, natively: no SSH, no qemu."""

import os
import socket
import struct
import subprocess

import numpy as np

from pipeline.progress import Reporter
from pipeline.sim import faults, programs
from pipeline.sim.gpu import driver_environment
from pipeline.sim.twin import build_twin

# As in pipeline/sim/native/protocol.h.
_ALLOCATE, _FREE, _WRITE, _READ, _COPY, _OPEN, _FIND, _LAUNCH = range(8)


class KernelError(Exception):
    """A kernel went out of bounds, made a misaligned access, raced or deadlocked."""

    def __init__(self, status, message):
        super().__init__(f"CUDA error {status}: {message}")
        self.status = status


def gpu_environment(platform, fault="", memory=8 << 30):
    """Variables under which an x86-64 release's `run` finds the platform's GPU, simulated."""
    return {
        **driver_environment(platform.gpu, memory, memory, Reporter()),
        "LD_LIBRARY_PATH": str(programs.driver("x86_64", Reporter()).parent),
        "JETSHIP_SIMULATED": "1",
        faults.VARIABLE: faults.driver_fault(fault),
    }


def launch(source, kernel, grid, block, args, shared=0, sm=90, sanitize=False):
    """Runs one kernel. Arrays among `args` are updated in place; scalars are NumPy scalars or ints."""
    launch_all(source, [(kernel, grid, block, args, shared)], sm, sanitize)


def launch_all(source, launches, sm=90, sanitize=True):
    """Runs (kernel, grid, block, args, shared) in turn. The same array is the same device memory."""
    twin = build_twin(source, sm, Reporter(), sanitize)
    ours, theirs = socket.socketpair()
    with subprocess.Popen([programs.engine(Reporter())], stdin=theirs), ours, ours.makefile("rb") as replies:
        theirs.close()

        def call(op, a=0, b=0, payload=b""):
            ours.sendall(struct.pack("<5Q", op, a, b, 0, len(payload)) + payload)
            status, value, size = struct.unpack("<3Q", replies.read(24))
            answer = replies.read(size)
            if status:
                raise KernelError(status, answer.decode())
            return value, answer

        library, _ = call(_OPEN, payload=os.fsencode(twin))
        arrays = {
            id(arg): arg for _, _, _, args, _ in launches for arg in args if isinstance(arg, np.ndarray)
        }
        addresses = {key: call(_ALLOCATE, array.nbytes, 16)[0] for key, array in arrays.items()}
        for key, array in arrays.items():
            call(_WRITE, addresses[key], payload=array.tobytes())
        for kernel, grid, block, args, shared in launches:
            handle, sizes = call(_FIND, library, payload=kernel.encode())
            assert len(sizes) == len(args), f"{kernel} takes {len(sizes)} arguments, not {len(args)}"
            shape = struct.pack("<6IQ", *_three(grid), *_three(block), shared)
            call(
                _LAUNCH, handle, payload=shape + b"".join(_slot(addresses.get(id(arg), arg)) for arg in args)
            )
        for key, array in arrays.items():
            if array.flags.writeable:
                data = call(_READ, addresses[key], array.nbytes)[1]
                array[...] = np.frombuffer(data, array.dtype).reshape(array.shape)


def _three(size):
    return (*np.atleast_1d(size).tolist(), 1, 1)[:3]


def _slot(value):
    return struct.pack("<q", value) if isinstance(value, int) else value.tobytes().ljust(8, b"\0")
