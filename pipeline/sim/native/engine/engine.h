#pragma once

#include <string>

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

void BeginSharedMemory(size_t dynamic_bytes);
void RunGrid(const SimKernel& kernel, const Shape& shape, const uint64_t* arguments);

}  // namespace sim
