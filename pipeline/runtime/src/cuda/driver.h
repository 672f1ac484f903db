// The loaded driver, and its results as failures.
#pragma once

#include <string>

#include "cuda/driver_api.h"

namespace jetship {

// Loads and starts the driver on first use.
const DriverApi& driver();

[[noreturn]] void fail_in_driver(CuResult result, const std::string& doing);

inline void check(CuResult result, const char* doing) {
  if (result != 0) fail_in_driver(result, doing);
}

}  // namespace jetship
