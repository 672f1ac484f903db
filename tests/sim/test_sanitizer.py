"""Faults that give the right numbers in the simulator's order of threads, but need not on a GPU."""

import numpy as np
import pytest

from tests.sim.test_kernels import INTRINSICS
from tests.support.standin import KernelError, launch

# Each kernel is right unless `faulty`.
KERNELS = {
    "read_after_write": """
        if (threadIdx.x == 0) staged[0] = 1;
        if (!faulty) __syncthreads();
        out[own] = staged[0];""",
    "write_after_read": """
        if (threadIdx.x == 0) staged[0] = 1;
        __syncthreads();
        out[own] = staged[0];
        if (!faulty) __syncthreads();
        if (threadIdx.x == 63) staged[0] = 2;""",
    "first_reader_writes": """
        if (threadIdx.x == 0) staged[0] = 1;
        __syncthreads();
        out[own] = __shfl_sync(~0u, threadIdx.x < 1 + faulty ? staged[0] : 0, 0);
        if (threadIdx.x == 0) staged[0] = 2;""",
    "blocks_write": "out[faulty ? threadIdx.x : own] = 1;",
    "later_block_overwrites": """
        float first = faulty ? out[127] : 0;
        __syncthreads();
        out[own] = first;""",
    "counts": """
        if (threadIdx.x == 0) staged[0] = 0;
        if (!faulty) __syncthreads();
        atomicAdd(staged, 1.f), atomicAdd(out, 1.f);""",
    "copy_lands": """
        if (threadIdx.x == 0) jetship_copy_async<16>(staged, in, true), jetship_commit();
        __syncthreads();
        jetship_wait<0>();
        if (!faulty) __syncthreads();
        out[own] = staged[3];""",
    "copy_starts": """
        out[own] = staged[3];
        if (!faulty) __syncthreads();
        if (threadIdx.x == 63) jetship_copy_async<16>(staged, in, true);""",
    "ldmatrix": """
        unsigned rows[4];
        if (threadIdx.x < 32) for (int i = 0; i < 4; ++i) staged[4 * threadIdx.x + i] = 1;
        if (!faulty) __syncthreads();
        if (threadIdx.x >= 32) jetship_load_rows<0>(rows, staged + 4 * (threadIdx.x % 32));""",
    "wmma_load": """
        unsigned left[8];
        if (threadIdx.x == 0) staged[127] = 1;
        if (!faulty) __syncthreads();
        if (threadIdx.x >= 32) jetship_load_left(left, staged, 16);""",
    "wmma_store": """
        float sums[8] = {};
        if (threadIdx.x < 32) jetship_store_sums(staged, sums, 16);
        if (!faulty) __syncthreads();
        out[own] = staged[255];""",
    "before_start": "out[own] = in[-faulty];",
    "past_end": "out[own] = in[4 + faulty];",
    "before_shared": "staged[int(threadIdx.x) - faulty] = 1;",
}
SOURCE = INTRINSICS + "".join(
    f"""extern "C" __global__ void {name}(const float* in, float* out, int faulty) {{
      extern __shared__ float staged[];
      const int own = blockIdx.x * 64 + threadIdx.x;
      {body}
    }}\n"""
    for name, body in KERNELS.items()
)


def run(kernel, faulty, sanitize):
    arguments = [np.zeros(5, np.float32), np.zeros(128, np.float32), faulty]
    launch(SOURCE, kernel, 2, 64, arguments, shared=1024, sanitize=sanitize)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("read_after_write", "read byte 0 of a shared array, which another thread wrote"),
        ("write_after_read", "wrote byte 0 of a shared array, which another thread read"),
        ("first_reader_writes", "wrote byte 0 of a shared array, which another thread read"),
        ("blocks_write", "wrote byte 0 of an allocation, which another block wrote"),
        ("later_block_overwrites", "wrote byte 508 of an allocation, which another block read"),
        ("counts", "read byte 0 of a shared array, which another thread wrote"),
        ("copy_lands", "read byte 12 of a shared array, which another thread wrote"),
        ("copy_starts", "wrote byte 12 of a shared array, which another thread read"),
        ("ldmatrix", "read byte 0 of a shared array, which another thread wrote"),
        ("wmma_load", "read byte 508 of a shared array, which another thread wrote"),
        ("wmma_store", "read byte 1020 of a shared array, which another thread wrote"),
        ("before_start", "read out of bounds"),
        ("past_end", "read out of bounds"),
        ("before_shared", "wrote out of bounds"),
    ],
)
def test_only_the_sanitizer_finds_the_fault_and_it_passes_the_cure(kernel, message):
    run(kernel, faulty=1, sanitize=False)
    run(kernel, faulty=0, sanitize=True)
    with pytest.raises(KernelError, match=f"kernel {kernel} .*{message}"):
        run(kernel, faulty=1, sanitize=True)
