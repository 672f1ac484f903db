// Loads compiled code, joined to our CUDA back end and thread pool.
#pragma once

#include <tvm/ffi/extra/module.h>

#include "core/json.h"

namespace jetship {

// GPU code is loaded onto Gpu::current(); this is where a driver compiles PTX.
ffi::Module load_library(const std::string& path);
ffi::Function function_of(const ffi::Module& module, const std::string& name);
// Loads the operators that only some models call, if the release has them.
void load_extra_operators(const std::string& release);

}  // namespace jetship
