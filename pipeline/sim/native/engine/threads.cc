// Runs a grid, one block at a time. A thread runs until it waits for others, so the order is fixed
// and as unfair as can be: reading ahead of a later thread gives a wrong result every time.
#include <algorithm>
#include <cstring>
#include <vector>

#include "engine.h"

// Saves the caller's registers and stack pointer, and continues on another stack.
extern "C" __attribute__((visibility("hidden"))) void sim_switch(void** save, void* resume);
asm(R"(
  .pushsection .text
  .globl sim_switch
sim_switch:
  .irp name, rbx, rbp, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbp, rbx
  pop %\name
  .endr
  pop %rax
  jmp *%rax
  .popsection
)");

SimPlace sim_place;

namespace sim {
namespace {

constexpr unsigned kWarp = 32, kMostThreads = 1024;
constexpr size_t kStack = 640 << 10;  // CUDA allows 512 KiB of local memory a thread.
constexpr int kSavedRegisters = 6;

enum class State { kFresh, kReady, kInWarpSync, kInBlockSync, kDone };

struct AsyncCopy {
  void* to;
  char data[16];
  size_t bytes;
  unsigned group;
};

struct Thread {
  State state;
  uint3 index;
  void* stack_pointer;
  unsigned mask;
  SimCollective collective;
  void* operands;
  std::vector<AsyncCopy> copies;
  unsigned committed_groups;
};

Thread threads[kMostThreads];
char* stacks[kMostThreads];
unsigned thread_count, current;
void* scheduler;
const SimKernel* running;
const uint64_t* running_arguments;

void Enter(unsigned thread) {
  current = thread;
  sim_place.thread = threads[thread].index;
  sim_place.lane = thread % kWarp;
  ActAs(thread);
}

void Suspend(State state) {
  threads[current].state = state;
  sim_switch(&threads[current].stack_pointer, scheduler);
}

// A thread that ends hands its stack to the next fresh one, so a kernel with no barrier is a plain loop.
void FiberMain() {
  for (;;) {
    running->call(running_arguments);
    if (current + 1 == thread_count || threads[current + 1].state != State::kFresh) Suspend(State::kDone);
    threads[current].state = State::kDone;
    Enter(current + 1);
  }
}

void* FreshStack(unsigned thread) {
  if (!stacks[thread] && !(stacks[thread] = MapGuarded(kStack)))
    Die(kOutOfMemory, "found no room for a stack");
  // Staggered, or the tops of all stacks would fall in the same cache sets.
  auto** top = reinterpret_cast<void**>(stacks[thread] + kStack - thread % 61 * 576);
  *--top = nullptr;  // Where a call would have left its return address.
  *--top = reinterpret_cast<void*>(FiberMain);
  return top - kSavedRegisters;
}

void Resume(unsigned thread) {
  Enter(thread);
  bool fresh = threads[thread].state == State::kFresh;
  sim_switch(&scheduler, fresh ? FreshStack(thread) : threads[thread].stack_pointer);
}

// Completes the instruction that `leader` waits in, if all the lanes that it names have arrived.
bool Release(Thread* warp, unsigned lanes, const Thread& leader) {
  void* operands[kWarp] = {};
  for (unsigned lane = 0; lane < lanes; ++lane) {
    const Thread& other = warp[lane];
    bool arrived = other.state == State::kInWarpSync && other.mask == leader.mask &&
                   other.collective == leader.collective;
    if (arrived)
      operands[lane] = other.operands;
    else if (leader.mask >> lane & 1 && other.state != State::kDone)
      return false;
  }
  ActAs(kFirstWarp + (warp - threads) / kWarp);
  leader.collective(operands);
  for (unsigned lane = 0; lane < lanes; ++lane)
    if (operands[lane]) warp[lane].state = State::kReady;
  return true;
}

bool ReleaseAny(Thread* warp, unsigned lanes) {
  bool waiting = false;
  // Instructions with a mask go first, so that the warp has converged when __activemask() answers.
  for (bool masked : {true, false}) {
    for (unsigned lane = 0; lane < lanes; ++lane) {
      if (warp[lane].state != State::kInWarpSync || (warp[lane].mask != 0) != masked) continue;
      if (Release(warp, lanes, warp[lane])) return true;
      waiting = true;
    }
  }
  if (waiting) sim_fail("deadlocked: a warp-wide instruction waits for lanes that never reach it");
  return false;
}

void RunWarpToBarrier(unsigned first) {
  unsigned lanes = std::min(kWarp, thread_count - first);
  do {
    for (unsigned thread = first; thread < first + lanes; ++thread)
      if (threads[thread].state == State::kFresh || threads[thread].state == State::kReady) Resume(thread);
  } while (ReleaseAny(threads + first, lanes));
}

void RunBlock() {
  for (unsigned thread = 0; thread < thread_count; ++thread) {
    threads[thread].state = State::kFresh;
    threads[thread].copies.clear();
    threads[thread].committed_groups = 0;
  }
  for (bool unfinished = true; unfinished;) {
    for (unsigned first = 0; first < thread_count; first += kWarp) RunWarpToBarrier(first);
    Pass(Boundary::kBarrier);
    unfinished = false;
    for (unsigned thread = 0; thread < thread_count; ++thread) {
      if (threads[thread].state != State::kInBlockSync) continue;
      threads[thread].state = State::kReady;
      unfinished = true;
    }
  }
}

}  // namespace

void RunGrid(const SimKernel& kernel, const Shape& shape, const uint64_t* arguments) {
  uint3 size = sim_place.block_size = {shape.block[0], shape.block[1], shape.block[2]};
  uint3 grid = sim_place.grid_size = {shape.grid[0], shape.grid[1], shape.grid[2]};
  if (uint64_t{size.x} * size.y * size.z > kMostThreads) Die(kInvalidValue, "has over 1024 threads a block");
  running = &kernel, running_arguments = arguments, thread_count = size.x * size.y * size.z;
  for (unsigned thread = 0; thread < thread_count; ++thread)
    threads[thread].index = {thread % size.x, thread / size.x % size.y, thread / size.x / size.y};
  Pass(Boundary::kKernel);
  for (unsigned z = 0; z < grid.z; ++z) {
    for (unsigned y = 0; y < grid.y; ++y) {
      for (unsigned x = 0; x < grid.x; ++x) {
        sim_place.block = {x, y, z};
        BeginSharedMemory(shape.dynamic_shared);
        Pass(Boundary::kBlock);
        RunBlock();
      }
    }
  }
}

}  // namespace sim

using sim::current;
using sim::threads;

void sim_sync_block() { sim::Suspend(sim::State::kInBlockSync); }

void sim_sync_warp(unsigned mask, SimCollective collective, void* operands) {
  if (mask && !(mask >> sim_place.lane & 1))
    sim_fail("ran a warp-wide instruction in a lane outside its mask");
  sim::Thread& thread = threads[current];
  thread.mask = mask, thread.collective = collective, thread.operands = operands;
  sim::Suspend(sim::State::kInWarpSync);
}

void sim_async_copy(void* to, const void* from, size_t bytes, size_t bytes_to_read) {
  sim::AsyncCopy copy{to, {}, bytes, threads[current].committed_groups};
  if (bytes > sizeof copy.data || bytes_to_read > bytes) sim_fail("gave cp.async an impossible size");
  if ((reinterpret_cast<uintptr_t>(to) | (bytes_to_read ? reinterpret_cast<uintptr_t>(from) : 0)) % bytes)
    sim::Die(sim::kMisalignedAddress, "gave cp.async a misaligned address");
  sim::Touch(from, bytes_to_read, false);
  sim::Touch(to, bytes, true);
  std::memcpy(copy.data, from, bytes_to_read);
  std::memset(to, sim::kPoison, bytes);
  threads[current].copies.push_back(copy);
}

void sim_async_commit() { ++threads[current].committed_groups; }

void sim_async_wait(unsigned groups_left_pending) {
  sim::Thread& thread = threads[current];
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group + groups_left_pending < thread.committed_groups; ++copy) {
    sim::Touch(copy->to, copy->bytes, true);
    std::memcpy(copy->to, copy->data, copy->bytes);
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

void sim_fail(const char* why) { sim::Die(sim::kLaunchFailed, why); }
