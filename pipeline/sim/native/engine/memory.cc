// Device and shared memory: poisoned when fresh, and ending where a guard region begins.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "engine.h"

namespace sim {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kGuard = 1 << 20;
constexpr size_t kSharedLimit = 256 << 10;
constexpr size_t kWidestAccess = 16;

struct Allocation {
  char* mapping;
  size_t mapped, bytes;
  Watched watched;
};

struct SharedSlot {
  char* end = nullptr;
  uint64_t poisoned_for_block = 0;
  Watched watched{"a shared array"};
};

std::map<const char*, Allocation> allocations;
SharedSlot static_slots[64], dynamic_slot;
size_t dynamic_bytes;
uint64_t block_serial;

size_t RoundUp(size_t value, size_t step) { return (value + step - 1) / step * step; }

bool IsPoison(const char* begin, const char* end) {
  return std::all_of(begin, end, [](char byte) { return byte == static_cast<char>(kPoison); });
}

void* SharedIn(SharedSlot& slot, size_t bytes) {
  if (bytes > kSharedLimit) Die(kLaunchOutOfResources, "asked for more shared memory than any GPU has");
  if (!slot.end) {
    slot.end = MapGuarded(kSharedLimit) + kSharedLimit;
    Watch(slot.watched, slot.end - kSharedLimit, kSharedLimit);
  }
  char* begin = slot.end - RoundUp(bytes, kWidestAccess);
  if (slot.poisoned_for_block != block_serial) {
    std::memset(begin, kPoison, slot.end - begin);
    slot.poisoned_for_block = block_serial;
    slot.watched.begin = begin, slot.watched.bytes = bytes;
    slot.watched.history.clear();
  }
  return begin;
}

}  // namespace

char* MapGuarded(size_t bytes) {
  void* all =
      mmap(nullptr, bytes + 2 * kGuard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (all == MAP_FAILED) return nullptr;
  char* inside = static_cast<char*>(all) + kGuard;
  if (mprotect(inside, bytes, PROT_READ | PROT_WRITE) == 0) return inside;
  munmap(all, bytes + 2 * kGuard);
  return nullptr;
}

char* Allocate(size_t bytes, size_t alignment) {
  size_t mapped = RoundUp(std::max<size_t>(bytes, 1), kPage);
  char* mapping = MapGuarded(mapped);
  if (!mapping) return nullptr;
  std::memset(mapping, kPoison, mapped);
  char* address = mapping + mapped - RoundUp(bytes, alignment);
  allocations[address] = {mapping, mapped, bytes, {"an allocation", address, bytes}};
  Watch(allocations[address].watched, mapping, mapped);
  return address;
}

bool Free(char* address) {
  auto found = allocations.find(address);
  if (found == allocations.end()) return false;
  Unwatch(found->second.mapping, found->second.mapped);
  munmap(found->second.mapping - kGuard, found->second.mapped + 2 * kGuard);
  allocations.erase(found);
  return true;
}

bool IsAllocated(const char* address, size_t bytes) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return false;
  auto& [begin, allocation] = *--after;
  size_t offset = address - begin;
  return offset <= allocation.bytes && bytes <= allocation.bytes - offset;
}

bool PaddingIsIntact() {
  constexpr ptrdiff_t kCheckedBefore = 256;
  for (auto& [begin, allocation] : allocations) {
    if (!IsPoison(begin - std::min(kCheckedBefore, begin - allocation.mapping), begin)) return false;
    if (!IsPoison(begin + allocation.bytes, allocation.mapping + allocation.mapped)) return false;
  }
  return true;
}

void BeginSharedMemory(size_t bytes) {
  dynamic_bytes = bytes;
  ++block_serial;
}

}  // namespace sim

void* sim_dynamic_shared() { return sim::SharedIn(sim::dynamic_slot, sim::dynamic_bytes); }

void* sim_static_shared(unsigned index, size_t bytes) {
  if (index >= std::size(sim::static_slots)) sim_fail("declares more __shared__ arrays than are simulated");
  return sim::SharedIn(sim::static_slots[index], bytes);
}
