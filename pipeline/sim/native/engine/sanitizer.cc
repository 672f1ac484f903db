// Checks each access of a twin that was compiled with -fsanitize=thread, whose hooks are defined here.
// Two accesses to a byte race unless both read, or the same thread makes them, or __syncthreads() or the
// start of a kernel lies between them. So a race is found whichever thread happened to run first.
#include <cstdio>
#include <unordered_map>

#include "engine.h"

namespace sim {
namespace {

// A guard region is this large, so no two mappings share a chunk.
constexpr int kChunkBits = 20;

bool sanitizing;
std::unordered_map<uintptr_t, Watched*> chunks;
uint64_t now, kernel_began, block_began;
unsigned actor, interrupted_actor;

uintptr_t Chunk(const char* address) { return reinterpret_cast<uintptr_t>(address) >> kChunkBits; }

bool IsOrdered(Access earlier) {
  if (earlier.time < kernel_began) return true;
  if (earlier.actor == actor && actor == kAtomics) return true;
  return earlier.time >= block_began && (earlier.time < now || earlier.actor == actor);
}

[[noreturn]] void Race(const Watched& memory, size_t byte, bool writes, Access rival, const char* rival_did) {
  char why[256];
  std::snprintf(why, sizeof why, "has a race: it %s byte %zu of %s, which another %s %s",
                writes ? "wrote" : "read", byte, memory.name, rival.time < block_began ? "block" : "thread",
                rival_did);
  Die(kLaunchFailed, why);
}

}  // namespace

void Watch(Watched& memory, const char* mapping, size_t mapped) {
  for (uintptr_t chunk = Chunk(mapping); chunk <= Chunk(mapping + mapped - 1); ++chunk)
    chunks[chunk] = &memory;
}

void Unwatch(const char* mapping, size_t mapped) {
  for (uintptr_t chunk = Chunk(mapping); chunk <= Chunk(mapping + mapped - 1); ++chunk) chunks.erase(chunk);
}

void Pass(Boundary boundary) {
  ++now;
  if (boundary >= Boundary::kBlock) block_began = now;
  if (boundary >= Boundary::kKernel) kernel_began = now;
}

void ActAs(unsigned who) { actor = who; }

void Touch(const void* address, size_t bytes, bool writes) {
  auto* first = static_cast<const char*>(address);
  auto found = sanitizing && bytes ? chunks.find(Chunk(first)) : chunks.end();
  if (found == chunks.end()) return;  // A thread's own stack.
  Watched& memory = *found->second;
  if (first < memory.begin || first + bytes > memory.begin + memory.bytes)
    Die(kIllegalAddress, writes ? "wrote out of bounds" : "read out of bounds");
  if (memory.history.empty()) memory.history.resize(memory.bytes);
  const Access access{now, actor};
  for (size_t byte = first - memory.begin, end = byte + bytes; byte < end; ++byte) {
    auto& [write, read] = memory.history[byte];
    if (!IsOrdered(write)) Race(memory, byte, writes, write, "wrote");
    if (IsOrdered(read))
      (writes ? write : read) = access;
    else if (writes)
      Race(memory, byte, writes, read, "read");
    else
      read.actor = kSeveralThreads;  // The earlier time stays, since it may be another block's.
  }
}

}  // namespace sim

void sim_begin_atomic() { sim::interrupted_actor = sim::actor, sim::actor = sim::kAtomics; }
void sim_end_atomic() { sim::actor = sim::interrupted_actor; }

#define SIM_HOOKS(bytes)                                                        \
  void __tsan_read##bytes(void* address) { sim::Touch(address, bytes, false); } \
  void __tsan_write##bytes(void* address) { sim::Touch(address, bytes, true); }

extern "C" {
SIM_HOOKS(1);
SIM_HOOKS(2);
SIM_HOOKS(4);
SIM_HOOKS(8);
SIM_HOOKS(16);

void __tsan_read_range(void* address, size_t bytes) { sim::Touch(address, bytes, false); }
void __tsan_write_range(void* address, size_t bytes) { sim::Touch(address, bytes, true); }
void __tsan_init() { sim::sanitizing = true; }
}
