// Barriers, shuffles and atomics. One thread runs at a time, so plain code is atomic.
#pragma once

SIM_INLINE void __syncthreads() { sim_sync_block(); }
SIM_INLINE void __threadfence() {}
SIM_INLINE void __threadfence_block() {}

static void sim_vote(void* const operands[32]) {
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane)
    if (operands[lane] && *static_cast<unsigned*>(operands[lane])) votes |= 1u << lane;
  for (int lane = 0; lane < 32; ++lane)
    if (operands[lane]) *static_cast<unsigned*>(operands[lane]) = votes;
}

static inline unsigned __ballot_sync(unsigned mask, int predicate) {
  unsigned vote = predicate != 0;
  sim_sync_warp(mask, sim_vote, &vote);
  return vote;
}
SIM_INLINE unsigned __activemask() { return __ballot_sync(0, 1); }
SIM_INLINE void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 1); }

struct SimShuffle {
  uint64_t offered, received;
  unsigned source;
};

static void sim_exchange(void* const operands[32]) {
  for (int lane = 0; lane < 32; ++lane) {
    auto* own = static_cast<SimShuffle*>(operands[lane]);
    if (!own) continue;
    auto* source = static_cast<SimShuffle*>(operands[own->source]);
    own->received = source ? source->offered : ~uint64_t{0};  // Undefined on a GPU, so poison here.
  }
}

// `source` counts within the lane's group of `width`. A lane keeps its value if that is out of range.
template <class T>
static T sim_shuffle(unsigned mask, T value, int source, int width) {
  static_assert(sizeof(T) <= sizeof(uint64_t));
  unsigned lane = sim_place.lane;
  SimShuffle shuffle{0, 0, source >= 0 && source < width ? lane / width * width + source : lane};
  __builtin_memcpy(&shuffle.offered, &value, sizeof value);
  sim_sync_warp(mask, sim_exchange, &shuffle);
  __builtin_memcpy(static_cast<void*>(&value), &shuffle.received, sizeof value);
  return value;
}

#define SIM_SHUFFLE(name, source)                                       \
  template <class T>                                                    \
  static T name##_sync(unsigned mask, T value, int n, int width = 32) { \
    [[maybe_unused]] int own = sim_place.lane % width;                  \
    return sim_shuffle(mask, value, source, width);                     \
  }                                                                     \
  template <class T>                                                    \
  static T name(T value, int n, int width = 32) {                       \
    return name##_sync(0, value, n, width);                             \
  }
SIM_SHUFFLE(__shfl, n & (width - 1))
SIM_SHUFFLE(__shfl_up, own - n)
SIM_SHUFFLE(__shfl_down, own + n)
SIM_SHUFFLE(__shfl_xor, own ^ n)

#define SIM_ATOMIC(name, result)                 \
  template <class T, class Operand>              \
  SIM_INLINE T name(T* address, Operand given) { \
    sim_begin_atomic();                          \
    T old = *address, value = given;             \
    *address = result;                           \
    sim_end_atomic();                            \
    return old;                                  \
  }
SIM_ATOMIC(atomicAdd, old + value)
SIM_ATOMIC(atomicSub, old - value)
SIM_ATOMIC(atomicExch, value)
SIM_ATOMIC(atomicMin, min(old, value))
SIM_ATOMIC(atomicMax, max(old, value))
SIM_ATOMIC(atomicAnd, old & value)
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicXor, old ^ value)
SIM_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

template <class T, class Expected, class Operand>
SIM_INLINE T atomicCAS(T* address, Expected expected, Operand value) {
  sim_begin_atomic();
  T old = *address;
  if (old == static_cast<T>(expected)) *address = value;
  sim_end_atomic();
  return old;
}
