// A GPU kernel, called as TVM's host code calls it: its arguments, then its launch sizes.
#pragma once

#include <tvm/ffi/function.h>

#include "cuda/gpu.h"

namespace jetship {

struct KernelSignature {
  std::vector<DLDataType> arguments;
  std::vector<std::string> launch_tags;
};

class Kernel {
 public:
  Kernel(CuHandle module, const std::string& name, const KernelSignature& signature);
  Kernel(const Kernel&) = delete;
  void operator()(tvm::ffi::PackedArgs arguments);

 private:
  int attribute(FunctionAttribute which) const;
  void admit(Gpu& gpu);

  std::vector<DLDataType> types_;
  Launch launch_;
  std::vector<int64_t*> sizes_;  // Where in launch_ each trailing argument goes.
  std::array<int64_t, 3> admitted_grid_{}, admitted_block_{};
  int64_t admitted_shared_ = 0, opted_in_shared_ = 0;
};

}  // namespace jetship
