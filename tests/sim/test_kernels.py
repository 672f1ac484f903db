"""The simulated GPU computes what CUDA says, and catches what a GPU would let slip."""

from pathlib import Path

import numpy as np
import pytest

import pipeline.compiler
from pipeline.errors import RefusedError
from pipeline.sim.translate import translate
from tests.support.standin import KernelError, launch

INTRINSICS = (Path(pipeline.compiler.__file__).parent / "gpu/intrinsics.cuh").read_text()
SOURCE = (
    INTRINSICS
    + r"""
extern "C" __global__ void places(int* out, int offset) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int place = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[place] = place + offset;
}
extern "C" __global__ void __launch_bounds__(96) row_sums(const float4* rows, float* sums, int* count) {
  __shared__ float partial[3];
  float4 four = rows[blockIdx.x * 96 + threadIdx.x];
  float sum = four.x + four.y + four.z + four.w;
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(__activemask(), sum, step, 32);
  if (threadIdx.x % 32) return;
  partial[threadIdx.x / 32] = sum;
  atomicAdd(count, 1);
  __syncthreads();
  if (threadIdx.x == 0) sums[blockIdx.x] = partial[0] + partial[1] + partial[2];
}
extern "C" __global__ void shuffles(int* out) {
  int lane = threadIdx.x;
  if (lane < 8) out[128 + lane] = __shfl_xor_sync(0xff, lane, 7);
  out[lane] = __shfl_sync(~0u, lane, 3, 8);
  out[32 + lane] = __shfl_up_sync(~0u, lane, 2, 16);
  out[64 + lane] = __shfl_down_sync(~0u, lane, 2, 16);
  out[96 + lane] = __shfl_xor_sync(~0u, lane, 5);
}
extern "C" __global__ void reverse(float* values, int with_barrier) {
  extern __shared__ float staged[];
  staged[threadIdx.x] = values[threadIdx.x];
  if (with_barrier) __syncthreads();
  values[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}
extern "C" __global__ void halves(const half2* a, const half2* b, half2* out) {
  out[threadIdx.x] = a[threadIdx.x] * b[threadIdx.x] + a[threadIdx.x];
}
extern "C" __global__ void tiles(const half* a, const half* b, float* plain, float* transposed) {
  unsigned left[8], right[8];
  float sums[8] = {}, other_sums[8] = {};
  jetship_load_left(left, a, 24);
  jetship_load_right(right, b, 16);
  jetship_mma(sums, left, right);
  jetship_mma(sums, left, right);
  jetship_store_sums(plain, sums, 16);
  jetship_load_right_transposed(right, b, 16);
  jetship_mma_transposed(other_sums, left, right);
  jetship_store_sums(transposed, other_sums, 16);
}
extern "C" __global__ void two_groups(const float* from, float* out) {
  __shared__ float staged[8];
  jetship_copy_async<16>(staged, from, true);
  jetship_commit();
  jetship_copy_async<16>(staged + 4, nullptr, false);
  jetship_commit();
  jetship_wait<1>();
  for (int i = 0; i < 8; ++i) out[i] = staged[i];
  jetship_wait<0>();
  for (int i = 0; i < 8; ++i) out[8 + i] = staged[i];
}
extern "C" __global__ void store_at(float* values, int index) { values[index] = 1; }
extern "C" __global__ void load_four_at(float* values, int index) {
  *(float4*)values = *(float4*)(values + index);
}
extern "C" __global__ void stuck(int* out) {
  if (threadIdx.x < 16) out[0] = __shfl_sync(~0u, 1, 0);
  __syncthreads();
}
"""
)
random = np.random.default_rng(0)


def test_every_thread_of_every_block_runs():
    out = np.zeros(2 * 3 * 4 * 5 * 7 * 2, np.int32)
    launch(SOURCE, "places", (2, 3, 4), (5, 7, 2), [out, -9])
    assert np.array_equal(out, np.arange(out.size) - 9)


def test_a_reduction_by_shuffles_shared_memory_and_atomics():
    rows = random.integers(-99, 99, (5, 384)).astype(np.float32)
    sums, count = np.zeros(5, np.float32), np.zeros(1, np.int32)
    launch(SOURCE, "row_sums", 5, 96, [rows, sums, count])
    assert np.array_equal(sums, rows.sum(1))
    assert count[0] == 15


def test_shuffles_follow_their_width_and_mask():
    out, lane = np.zeros(136, np.int32), np.arange(32)
    launch(SOURCE, "shuffles", 1, 32, [out])
    up, down = np.where(lane % 16 < 2, lane, lane - 2), np.where(lane % 16 > 13, lane, lane + 2)
    assert np.array_equal(out, np.concatenate([lane // 8 * 8 + 3, up, down, lane ^ 5, lane[:8] ^ 7]))


def test_a_missing_barrier_reads_poison():
    right, wrong = np.arange(1024, dtype=np.float32), np.arange(1024, dtype=np.float32)
    launch(SOURCE, "reverse", 1, 1024, [right, 1], shared=4096)
    launch(SOURCE, "reverse", 1, 1024, [wrong, 0], shared=4096)
    assert np.array_equal(right, np.arange(1024)[::-1])
    assert np.isnan(wrong[:512]).all()


def test_halves_round_as_numpy_does():
    a, b = random.normal(0, 30, (2, 512)).astype(np.float16)
    out = np.zeros_like(a)
    launch(SOURCE, "halves", 1, 256, [a, b, out])
    assert np.array_equal(out, a * b + a)


def test_tensor_core_tiles():
    a, b = random.integers(-9, 9, (16, 24)), random.integers(-9, 9, (16, 16))
    plain, transposed = np.zeros((2, 16, 16), np.float32)
    launch(SOURCE, "tiles", 1, 32, [a.astype(np.float16), b.astype(np.float16), plain, transposed])
    assert np.array_equal(plain, 2 * a[:, :16] @ b)
    assert np.array_equal(transposed, a[:, :16] @ b.T)


def test_an_async_copy_lands_only_when_waited_for():
    out = np.zeros(16, np.float32)
    launch(SOURCE, "two_groups", 1, 1, [np.float32([1, 2, 3, 4]), out])
    np.testing.assert_array_equal(out, [1, 2, 3, 4, *[np.nan] * 4, 1, 2, 3, 4, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("kernel", "block", "index", "shared", "message"),
    [
        ("store_at", 1, 63, 0, "700: kernel store_at wrote out of bounds"),
        ("store_at", 1, -1, 0, "700: kernel store_at wrote out of bounds"),
        ("store_at", 1, 9000, 0, "700: kernel store_at read or wrote out of bounds"),
        ("load_four_at", 1, 64, 0, "700: kernel load_four_at read or wrote out of bounds"),
        ("load_four_at", 1, 2, 0, "716: kernel load_four_at made a misaligned access"),
        ("reverse", 32, 1, 64, "700: .* thread 16,0,0"),
    ],
)
def test_bad_accesses_are_caught(kernel, block, index, shared, message):
    with pytest.raises(KernelError, match=message):
        launch(SOURCE, kernel, 1, block, [np.zeros(63, np.float32), index], shared=shared)


def test_ptx_under_nested_conditions_is_replaced_too():
    nested = '#if 1\n#if 1\n#endif\nvoid f() { asm("trap;"); }\n#endif\n// end jetship'
    assert translate(SOURCE.replace("// end jetship", nested)) == translate(SOURCE)


def test_a_deadlock_is_reported_instead_of_hanging():
    with pytest.raises(KernelError, match="deadlocked"):
        launch(SOURCE, "stuck", 1, 32, [np.zeros(1, np.int32)])


@pytest.mark.parametrize(
    ("preamble", "body", "name"),
    [
        ("", "*out = __dp4a(1, 2, 3);", "__dp4a"),
        ("", 'asm volatile("bar.arrive 1, 64;");', "bar.arrive"),
        ("#include <mma.h>\n", "", "<mma.h>"),
    ],
)
def test_the_rest_is_refused_by_name(preamble, body, name):
    with pytest.raises(RefusedError, match=name):
        launch(f'{preamble}extern "C" __global__ void k(int* out) {{ {body} }}', "k", 1, 1, [np.zeros(1)])
