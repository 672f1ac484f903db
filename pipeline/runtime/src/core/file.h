// Reading files, with failures that name them.
#pragma once

#include <cstdio>
#include <memory>
#include <string>

namespace jetship {

class InputFile {
 public:
  // `code` is the code of every failure to read it.
  InputFile(const std::string& path, const char* code);
  // Returns fewer bytes than asked for only at the end of the file.
  size_t read(void* into, size_t bytes);

 private:
  std::string path_;
  const char* code_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

std::string read_file(const std::string& path, const char* code);
// For files of /proc and /sys, which may be absent: "" if it cannot be read.
std::string read_optional_file(const std::string& path);

}  // namespace jetship
