// A release's PTX or cubin, loaded onto the GPU.
#pragma once

#include "cuda/gpu.h"

namespace jetship {

class LoadedImage {
 public:
  // For PTX, it loads the release's kept cubin instead where it can, and makes one if `gpu` asks for that.
  LoadedImage(const std::string& image, Gpu& gpu);
  ~LoadedImage() { driver().cuModuleUnload(handle); }
  LoadedImage(const LoadedImage&) = delete;

  CuHandle handle = nullptr;

 private:
  bool try_cubin(const std::string& cubin);
  bool load_compiled(const std::string& ptx, Gpu& gpu);
};

}  // namespace jetship
