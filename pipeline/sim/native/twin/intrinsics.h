// CPU versions of those jetship_* functions that are written in PTX.
#pragma once

// PTX leaves a wmma fragment's layout unspecified, so any will do. Here lane n holds row n % 16 of
// an operand's tile as it lies in memory, and half of row n / 2 of the sums.
struct SimTileOperands {
  void* own;  // This lane's fragment, or its sums.
  const void *first, *second;
  int stride;
};

static const SimTileOperands& sim_tile_lane(void* const operands[32], int lane) {
  if (!operands[lane]) sim_fail("ran a wmma instruction with less than a whole warp");
  return *static_cast<SimTileOperands*>(operands[lane]);
}

template <class Element>
static Element* sim_tile_row(void* const operands[32], int lane, int row) {
  const SimTileOperands &leader = sim_tile_lane(operands, 0), &own = sim_tile_lane(operands, lane);
  if (own.first != leader.first || own.stride != leader.stride)
    sim_fail("gave a wmma instruction an address or stride that differs within the warp");
  auto* start = static_cast<Element*>(const_cast<void*>(own.first)) + row * own.stride;
  if (reinterpret_cast<uintptr_t>(start) % 16) __builtin_trap();
  return start;
}

// The sanitizer sees an assignment, but not every memcpy.
template <int bytes>
SIM_INLINE void sim_copy(void* to, const void* from) {
  struct Bytes {
    char each[bytes];
  };
  *static_cast<Bytes*>(to) = *static_cast<const Bytes*>(from);
}

static void sim_load_tile(void* const operands[32]) {
  for (int lane = 0; lane < 32; ++lane)
    sim_copy<32>(sim_tile_lane(operands, lane).own, sim_tile_row<half>(operands, lane, lane % 16));
}

static void sim_store_tile(void* const operands[32]) {
  for (int lane = 0; lane < 32; ++lane)
    sim_copy<32>(sim_tile_row<float>(operands, lane, lane / 2) + lane % 2 * 8,
                 sim_tile_lane(operands, lane).own);
}

template <bool transposed>
static void sim_multiply_tiles(void* const operands[32]) {
  typedef float Eight __attribute__((vector_size(32), aligned(4)));
  float left[16][16], right[16][16];
  for (int row = 0; row < 16; ++row) {
    const SimTileOperands& lane = sim_tile_lane(operands, row);
    for (int column = 0; column < 16; ++column) {
      left[row][column] = static_cast<const half*>(lane.first)[column];
      (transposed ? right[column][row] : right[row][column]) = static_cast<const half*>(lane.second)[column];
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    auto* own = static_cast<Eight*>(sim_tile_lane(operands, lane).own);
    Eight sums = *own;
    for (int depth = 0; depth < 16; ++depth)
      sums += left[lane / 2][depth] * *reinterpret_cast<Eight*>(&right[depth][lane % 2 * 8]);
    *own = sums;
  }
}

SIM_INLINE void sim_whole_warp(SimCollective instruction, SimTileOperands operands) {
  sim_sync_warp(~0u, instruction, &operands);
}

SIM_INLINE float jetship_quick_exp(float x) { return expf(x); }
SIM_INLINE float jetship_quick_inverse(float x) { return 1 / x; }

// The PTX manual promises 11 bits of tanh.approx.
SIM_INLINE float jetship_coarse_silu(float half_x) {
  const float tangent = tanhf(half_x);
  return half_x * (1 + (__CUDA_ARCH__ >= 800 ? static_cast<float>(half(tangent)) : tangent));
}

SIM_INLINE unsigned jetship_pack_int8(float a, float b, float c, float d) {
  auto byte = [](float x) -> unsigned {
    return x != x ? 0 : static_cast<int>(__builtin_rintf(x < -128 ? -128 : x > 127 ? 127 : x)) & 255;
  };
  return byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
}

SIM_INLINE int jetship_dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += static_cast<signed char>(a >> shift) * static_cast<signed char>(b >> shift);
  return sum;
}

#if __CUDA_ARCH__ >= 700
static inline void jetship_load_left(unsigned* fragment, const void* tile, int stride) {
  sim_whole_warp(sim_load_tile, {fragment, tile, nullptr, stride});
}
#define jetship_load_right jetship_load_left
#define jetship_load_right_transposed jetship_load_left

static inline void jetship_mma(float* sums, const unsigned* left, const unsigned* right) {
  sim_whole_warp(sim_multiply_tiles<false>, {sums, left, right, 0});
}

static inline void jetship_mma_transposed(float* sums, const unsigned* left, const unsigned* right) {
  sim_whole_warp(sim_multiply_tiles<true>, {sums, left, right, 0});
}

static inline void jetship_store_sums(float* tile, const float* sums, int stride) {
  sim_whole_warp(sim_store_tile, {const_cast<float*>(sums), tile, nullptr, stride});
}

// In int8, lane n holds word n % 4 of row n / 4 on the left, column n on the right, and column n of the sums.
static inline void jetship_load_left8(unsigned* fragment, const void* rows, int stride) {
  auto load = [](void* const operands[32]) {
    for (int lane = 0; lane < 32; ++lane)
      sim_copy<4>(sim_tile_lane(operands, lane).own,
                  sim_tile_row<char>(operands, lane, lane / 4) + lane % 4 * 4);
  };
  sim_whole_warp(load, {fragment, rows, nullptr, stride});
}

static inline void jetship_load_right8(unsigned* fragment, const void* columns) {
  auto load = [](void* const operands[32]) {
    for (int lane = 0; lane < 32; ++lane)
      sim_copy<16>(sim_tile_lane(operands, lane).own, sim_tile_row<char>(operands, lane, lane));
  };
  sim_whole_warp(load, {fragment, columns, nullptr, 16});
}

static inline void jetship_mma8(int* sums, const unsigned* left, const unsigned* right) {
  auto multiply = [](void* const operands[32]) {
    for (int column = 0; column < 32; ++column) {
      const SimTileOperands& own = sim_tile_lane(operands, column);
      for (int lane = 0; lane < 32; ++lane) {
        int& sum = static_cast<int*>(own.own)[lane / 4];
        sum = jetship_dp4a(*static_cast<const int*>(sim_tile_lane(operands, lane).first),
                           static_cast<const int*>(own.second)[lane % 4], sum);
      }
    }
  };
  sim_whole_warp(multiply, {sums, left, right, 0});
}

static inline void jetship_store_sums8(int* tile, const int* sums) {
  auto store = [](void* const operands[32]) {
    for (int lane = 0; lane < 32; ++lane)
      for (int row = 0; row < 8; ++row)
        sim_tile_row<int>(operands, lane, row)[lane] =
            static_cast<int*>(sim_tile_lane(operands, lane).own)[row];
  };
  sim_whole_warp(store, {const_cast<int*>(sums), tile, nullptr, 32});
}
#endif

#if __CUDA_ARCH__ >= 800
// The layouts are those of the PTX manual's "Matrix Fragments for mma.m16n8k16" and "m16n8k8".
static void sim_load_matrices(void* const operands[32]) {
  for (int lane = 0; lane < 32; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const void* row = sim_tile_lane(operands, matrix * 8 + lane / 4).first;
      if (reinterpret_cast<uintptr_t>(row) % 16) __builtin_trap();
      static_cast<unsigned*>(sim_tile_lane(operands, lane).own)[matrix] =
          static_cast<const unsigned*>(row)[lane % 4];
    }
  }
}

template <class Element>
static void sim_multiply_fragments(void* const operands[32]) {
  typedef float Eight __attribute__((vector_size(32), aligned(4)));
  constexpr int in_word = 4 / sizeof(Element), half_depth = 4 * in_word;
  float left[16][2 * half_depth], right[2 * half_depth][8];
  auto read = [](const void* words, int index) -> float {
    float value = static_cast<const Element*>(words)[index];
    return in_word == 1 ? sim_bits<float>(sim_bits<unsigned>(value) & ~0x1fffu) : value;
  };
  for (int lane = 0; lane < 32; ++lane) {
    const SimTileOperands& own = sim_tile_lane(operands, lane);
    for (int i = 0; i < in_word; ++i) {
      int k = lane % 4 * in_word + i;
      for (int word = 0; word < 4; ++word)
        left[lane / 4 + word % 2 * 8][k + word / 2 * half_depth] = read(own.first, word * in_word + i);
      for (int word = 0; word < 2; ++word)
        right[k + word * half_depth][lane / 4] = read(own.second, word * in_word + i);
    }
  }
  for (int row = 0; row < 16; ++row) {
    Eight sums = {};
    for (int k = 0; k < 2 * half_depth; ++k) sums += left[row][k] * *reinterpret_cast<Eight*>(right[k]);
    for (int column = 0; column < 8; ++column)
      static_cast<float*>(sim_tile_lane(operands, row % 8 * 4 + column / 2).own)[row / 8 * 2 + column % 2] +=
          sums[column];
  }
}

template <int tf32>
static void jetship_load_rows(unsigned* fragment, const void* row) {
  sim_whole_warp(sim_load_matrices, {fragment, row, nullptr, 0});
  for (int i = 0; i < 4 * tf32; ++i)
    if (!__builtin_isnan(sim_bits<float>(fragment[i]))) fragment[i] = (fragment[i] + 0x1000) & ~0x1fffu;
}

template <int tf32>
static void jetship_mma_sync(float* sums, const unsigned* left, const unsigned* right) {
  sim_whole_warp(tf32 ? sim_multiply_fragments<float> : sim_multiply_fragments<half>, {sums, left, right, 0});
}

// "Matrix Fragments for mma.m16n8k32".
static inline void jetship_mma_sync8(int* sums, const unsigned* left, const unsigned* right) {
  auto multiply = [](void* const operands[32]) {
    for (int row = 0; row < 16; ++row) {
      for (int column = 0; column < 8; ++column) {
        int& sum = static_cast<int*>(
            sim_tile_lane(operands, row % 8 * 4 + column / 2).own)[row / 8 * 2 + column % 2];
        for (int k = 0; k < 8; ++k) {
          auto* a = static_cast<const int*>(sim_tile_lane(operands, row % 8 * 4 + k % 4).first);
          auto* b = static_cast<const int*>(sim_tile_lane(operands, column * 4 + k % 4).second);
          sum = jetship_dp4a(a[row / 8 + k / 4 * 2], b[k / 4], sum);
        }
      }
    }
  };
  sim_whole_warp(multiply, {sums, left, right, 0});
}

template <int bytes>
SIM_INLINE void jetship_copy_async(void* to, const void* from, bool valid) {
  static_assert(bytes == 4 || bytes == 8 || bytes == 16, "cp.async copies 4, 8 or 16 bytes");
  sim_async_copy(to, from, bytes, valid ? bytes : 0);
}

SIM_INLINE void jetship_commit() { sim_async_commit(); }

template <int pending>
SIM_INLINE void jetship_wait() {
  sim_async_wait(pending);
}
#endif
