#include "cuda/kernel.h"

#include "core/failure.h"

namespace jetship {

constexpr int64_t kSharedWithoutOptIn = 48 * 1024;

Kernel::Kernel(CuHandle module, const std::string& name, const KernelSignature& signature)
    : types_(signature.arguments) {
  launch_.kernel = name;
  launch_.arguments.resize(types_.size());
  if (CuResult result = driver().cuModuleGetFunction(&launch_.function, module, name.c_str())) {
    fail_in_driver(result, "loading " + Gpu::current().describe_kernel(name));
  }
  for (const std::string& tag : signature.launch_tags) {
    if (tag.starts_with("blockIdx.")) {
      sizes_.push_back(&launch_.grid.at(tag.back() - 'x'));
    } else if (tag.starts_with("threadIdx.")) {
      sizes_.push_back(&launch_.block.at(tag.back() - 'x'));
    } else if (tag.ends_with(".use_dyn_shared_memory")) {
      sizes_.push_back(&launch_.dynamic_shared);
    } else {
      fail("runtime-error", "kernel ", name, " needs the launch feature ", tag, ", which is not supported");
    }
  }
  for (DLDataType type : types_) {
    bool is_float = type.code == kDLFloat && type.bits >= 32;
    bool is_integer = type.code == kDLInt || type.code == kDLUInt || type.code == kDLBool;
    if (type.lanes > 1 || !(is_float || is_integer || type.code == kDLOpaqueHandle)) {
      fail("runtime-error", "kernel ", name, " takes a scalar of a type that is not supported");
    }
  }
}

int Kernel::attribute(FunctionAttribute which) const {
  int value = 0;
  check(driver().cuFuncGetAttribute(&value, which, launch_.function), "asking for a kernel's limits");
  return value;
}

// The driver compiles PTX itself, so only it knows how many registers a kernel really takes.
void Kernel::admit(Gpu& gpu) {
  auto refuse = [&](const auto&... why) {
    fail("launch-out-of-resources", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: ", gpu.describe_launch(launch_),
         " does not fit this GPU: ", why...);
  };
  int64_t threads = launch_.block[0] * launch_.block[1] * launch_.block[2];
  if (int most = attribute(kMaxThreads); threads > most) {
    refuse("it has ", threads, " threads of ", attribute(kRegisters), " registers, and with ",
           driver().attribute(kRegistersPerBlock, gpu.device), " registers a block the driver allows ", most);
  }
  for (int axis = 0; axis < 3; ++axis) {
    int grid = driver().attribute(kMaxGridX + axis, gpu.device);
    int block = driver().attribute(kMaxBlockX + axis, gpu.device);
    if (grid && launch_.grid[axis] > grid) refuse("the grid's limit in ", "xyz"[axis], " is ", grid);
    if (block && launch_.block[axis] > block) refuse("the block's limit in ", "xyz"[axis], " is ", block);
  }
  int64_t shared = attribute(kStaticShared) + launch_.dynamic_shared;
  if (int most = driver().shared_per_block(gpu.device); shared > most) {
    refuse("it needs ", shared, " bytes of shared memory, and a block may have ", most);
  }
  if (shared > kSharedWithoutOptIn && launch_.dynamic_shared > opted_in_shared_) {
    CuResult result =
        driver().cuFuncSetAttribute(launch_.function, kMaxDynamicShared, launch_.dynamic_shared);
    if (result) fail_in_driver(result, "reserving shared memory for " + gpu.describe_launch(launch_));
    opted_in_shared_ = launch_.dynamic_shared;
  }
  admitted_grid_ = launch_.grid;
  admitted_block_ = launch_.block;
  admitted_shared_ = launch_.dynamic_shared;
}

void Kernel::operator()(tvm::ffi::PackedArgs arguments) {
  if (static_cast<size_t>(arguments.size()) != types_.size() + sizes_.size()) {
    fail("runtime-error", "kernel ", launch_.kernel, " was called with ", arguments.size(), " arguments");
  }
  auto* values = reinterpret_cast<const TVMFFIAny*>(arguments.data());
  for (size_t i = 0; i < types_.size(); ++i) {
    bool narrowed = types_[i].code == kDLFloat && types_[i].bits == 32;
    launch_.arguments[i] =
        narrowed ? __builtin_bit_cast(uint32_t, static_cast<float>(values[i].v_float64)) : values[i].v_uint64;
  }
  for (size_t i = 0; i < sizes_.size(); ++i) *sizes_[i] = values[types_.size() + i].v_int64;
  for (int axis = 0; axis < 3; ++axis) {
    if (launch_.grid[axis] <= 0 || launch_.block[axis] <= 0) return;  // An empty tensor.
  }
  Gpu& gpu = Gpu::current();
  if (launch_.grid != admitted_grid_ || launch_.block != admitted_block_ ||
      launch_.dynamic_shared != admitted_shared_) {
    admit(gpu);
  }
  gpu.launch(launch_);
}

}  // namespace jetship
