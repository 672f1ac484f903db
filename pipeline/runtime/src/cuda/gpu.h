// One model's share of the GPU: its streams, and the memory that is used on them.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "cuda/driver.h"

namespace jetship {

struct PtxOnTrial;

struct Launch {
  std::string kernel;
  CuHandle function = nullptr;
  std::array<int64_t, 3> grid{1, 1, 1}, block{1, 1, 1};
  int64_t dynamic_shared = 0;
  std::vector<uint64_t> arguments;  // Each in the low bytes of its slot.
};

class Gpu {
 public:
  Gpu();
  ~Gpu();
  Gpu(const Gpu&) = delete;

  // Makes a GPU this thread's current one, and leaves the application's CUDA context as it was.
  class Scope {
   public:
    explicit Scope(Gpu* gpu);  // Null does nothing.
    ~Scope();

   private:
    Gpu *gpu_, *outer_;
  };
  static Gpu& current();

  // A stream, and the idle blocks that only it may use. The work of two lanes may overlap.
  struct Lane {
    CuHandle stream = nullptr;
    std::multimap<size_t, void*> idle_blocks;
  };

  // Sends work and allocations to one lane. Outside of it, they go to the first.
  class OnLane {
   public:
    OnLane(Gpu* gpu, size_t lane);  // Null does nothing.
    ~OnLane();

   private:
    Gpu* gpu_;
    size_t outer_;
  };
  CuHandle stream() const { return lanes_[lane_].stream; }

  // Blocks return to their lane, and to the driver only with the Gpu. So an address in a graph stays
  // valid, and a block may be reused before its last kernel has finished.
  void* allocate(size_t bytes);
  void release(void* block);
  // The exception: returns the lane's idle blocks to the driver. No graph or running kernel may use them.
  void free_idle_blocks();
  size_t free_memory() const;

  void upload(void* to, const void* from, size_t bytes);
  void upload_rows(void* to, const void* from, size_t pitch, size_t length, size_t rows);
  void download(void* to, const void* from, size_t bytes);  // Complete after synchronize().
  void copy(void* to, const void* from, size_t bytes);
  void launch(const Launch& launch);
  void synchronize();
  void drain() noexcept;  // Waits for every lane, and reports nothing.

  // "kernel NAME (ONNX nodes ...)"
  std::string describe_kernel(const std::string& name) const;
  std::string describe_launch(const Launch& launch) const;

  int device = 0;
  bool maps_inputs = false;          // Whether kernels read the input buffers in the host's memory.
  bool caches_pinned_memory = true;  // A Jetson's CPU does not, below sm_72.
  size_t allocated_bytes = 0;
  std::string release_folder;          // The folder of the code that is loaded, if it is a release's.
  std::string library;                 // Its file in that folder.
  PtxOnTrial* ptx_on_trial = nullptr;  // If set, gets what a load has to compile.
  const std::map<std::string, std::string>* nodes_of_kernel = nullptr;
  std::function<void(const Launch&)> intercept;  // If set, gets launches instead of the driver.

 private:
  struct Block {
    size_t size, lane;
  };

  CuHandle context_ = nullptr;
  std::array<Lane, 2> lanes_;
  size_t lane_ = 0;
  std::unordered_map<void*, Block> blocks_;
};

}  // namespace jetship
