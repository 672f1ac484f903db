// NumPy's .npy files.
#pragma once

#include "core/array.h"

namespace jetship {

// Any byte order and either axis order is read; the result is little-endian and in C order.
Array read_npy(const std::string& path, const char* code = "bad-input");
void write_npy(const std::string& path, const std::string& dtype, const Shape& shape, const void* data);

}  // namespace jetship
