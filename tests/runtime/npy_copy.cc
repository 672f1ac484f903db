// Copies each .npy file named on standard input to NAME.out through our reader and writer.
// Prints "ok", or why the file was refused.
#include <iostream>

#include "core/array.cc"
#include "core/failure.cc"
#include "core/file.cc"
#include "core/npy.cc"

int main() {
  for (std::string path; std::getline(std::cin, path);) {
    try {
      jetship::Array array = jetship::read_npy(path);
      jetship::write_npy(path + ".out", array.dtype, array.shape, array.bytes.data());
      std::cout << "ok" << std::endl;
    } catch (const jetship::Failure& failure) {
      std::cout << failure.code << ": " << failure.message << std::endl;
    }
  }
}
