// What a twin (CUDA source compiled for the CPU) and the engine offer each other.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct uint3 {
  unsigned x, y, z;
};

struct SimPlace {
  uint3 thread, block, block_size, grid_size;
  unsigned lane;
};

struct SimKernel {
  const char* name;
  void (*call)(const uint64_t* arguments);
  const unsigned char* parameter_sizes;  // Ends with 0.
};

// Computes one warp-wide instruction from each lane's operands, which are null for absent lanes.
using SimCollective = void (*)(void* const operands[32]);

extern "C" {
extern SimPlace sim_place;  // Of the running thread.
void sim_sync_block();
// Waits for the lanes in `mask`; with a mask of 0, for whichever lanes get to the same instruction.
void sim_sync_warp(unsigned mask, SimCollective collective, void* operands);
void* sim_static_shared(unsigned index, size_t bytes);
void* sim_dynamic_shared();
// The destination holds poison until the copy's group has been waited for.
void sim_async_copy(void* to, const void* from, size_t bytes, size_t bytes_to_read);
void sim_async_commit();
void sim_async_wait(unsigned groups_left_pending);
// Accesses between these do not race with other atomic ones.
void sim_begin_atomic();
void sim_end_atomic();
[[noreturn]] void sim_fail(const char* why);
}
