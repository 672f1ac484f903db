// What TVM's runtime needs of a CUDA back end. It works on Gpu::current().
#pragma once

#include <tvm/ffi/extra/module.h>
#include <tvm/runtime/device_api.h>

namespace jetship {

tvm::runtime::DeviceAPI* cuda_device_api();
// Reads the "cuda" module that model.so embeds, and has the driver load its PTX or cubin.
tvm::ffi::Module load_cuda_module(const tvm::ffi::Bytes& serialized);

}  // namespace jetship
