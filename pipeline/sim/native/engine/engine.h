#pragma once

#include <string>
#include <vector>

#include "../protocol.h"
#include "../twin/abi.h"

namespace sim {

constexpr int kPoison = 0xFF;  // NaN as a half, a float or a double; -1 as an integer.

// Tells the driver why the running kernel died, and ends the engine, as a GPU loses its context.
[[noreturn]] void Die(Status status, const char* why);

// Memory between two inaccessible regions. Null when there is no room.
char* MapGuarded(size_t bytes);

char* Allocate(size_t bytes, size_t alignment);
bool Free(char* address);
bool IsAllocated(const char* address, size_t bytes);
// Alignment leaves a few accessible bytes around an allocation; this says whether any was written.
bool PaddingIsIntact();

// The sanitizer's record of an allocation or a shared array: each byte's last write and read.
struct Access {
  uint64_t time : 48, actor : 16;
};
struct Watched {
  struct Byte {
    Access write, read;
  };
  const char *name, *begin;
  size_t bytes;
  std::vector<Byte> history;  // Empty until the first access.
};
void Watch(Watched& memory, const char* mapping, size_t mapped);
void Unwatch(const char* mapping, size_t mapped);
enum class Boundary { kBarrier, kBlock, kKernel };
void Pass(Boundary boundary);
// An actor is a thread's number in its block, or one of these. A warp acts in a warp-wide instruction.
enum Actor : unsigned { kAtomics = 1024, kSeveralThreads, kFirstWarp };
void ActAs(unsigned actor);
void Touch(const void* address, size_t bytes, bool writes);

void BeginSharedMemory(size_t dynamic_bytes);
void RunGrid(const SimKernel& kernel, const Shape& shape, const uint64_t* arguments);

}  // namespace sim
