#include "core/file.h"

#include <cerrno>
#include <cstring>

#include "core/failure.h"

namespace jetship {

InputFile::InputFile(const std::string& path, const char* code)
    : path_(path), code_(code), file_(std::fopen(path.c_str(), "rbe"), std::fclose) {
  if (!file_) fail(code, "cannot read ", path, ": ", std::strerror(errno));
}

size_t InputFile::read(void* into, size_t bytes) {
  size_t got = bytes ? std::fread(into, 1, bytes, file_.get()) : 0;
  if (std::ferror(file_.get())) fail(code_, "cannot read ", path_, ": ", std::strerror(errno));
  return got;
}

std::string read_file(const std::string& path, const char* code) {
  InputFile file(path, code);
  std::string contents;
  char block[16384];
  while (size_t got = file.read(block, sizeof block)) contents.append(block, got);
  return contents;
}

std::string read_optional_file(const std::string& path) {
  try {
    return read_file(path, "runtime-error");
  } catch (const Failure&) {
    return "";
  }
}

}  // namespace jetship
