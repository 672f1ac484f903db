#include "core/npy.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <optional>
#include <string_view>

#include "core/failure.h"
#include "core/file.h"

namespace jetship {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kMaxHeaderBytes = 65536;
constexpr size_t kMaxRank = 64;

struct NpyHeader {
  std::optional<std::string> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

// The header is a Python dict literal. Every method says whether it found what it looked for.
struct HeaderParser {
  std::string_view rest;

  void skip_space() { rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n"), rest.size())); }

  bool take(std::string_view token) {
    skip_space();
    if (!rest.starts_with(token)) return false;
    rest.remove_prefix(token.size());
    return true;
  }

  bool string(std::string& value) {
    char quote = take("'") ? '\'' : take("\"") ? '"' : 0;
    size_t end = rest.find(quote);
    if (!quote || end == rest.npos) return false;
    value = rest.substr(0, end);
    rest.remove_prefix(end + 1);
    return std::all_of(value.begin(), value.end(), [](char c) { return c >= ' ' && c <= '~'; });
  }

  bool tuple(Shape& shape) {
    if (!take("(")) return false;
    while (!take(")")) {
      int64_t axis = 0;
      auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), axis);
      if (error != std::errc() || axis < 0 || shape.size() == kMaxRank) return false;
      shape.push_back(axis);
      rest.remove_prefix(end - rest.data());
      take("L");  // Python 2 wrote long integers so.
      if (!take(",")) return take(")");
    }
    return true;
  }

  bool entry(NpyHeader& header) {
    std::string key;
    if (!string(key) || !take(":")) return false;
    if (key == "descr") return string(header.descr.emplace());
    if (key == "shape") return tuple(header.shape.emplace());
    if (key != "fortran_order") return false;
    header.fortran_order = take("True");
    return *header.fortran_order || take("False");
  }

  bool dict(NpyHeader& header) {
    if (!take("{")) return false;
    while (!take("}")) {
      if (!entry(header)) return false;
      if (!take(",") && !rest.starts_with("}")) return false;
    }
    skip_space();
    return rest.empty() && header.descr && header.fortran_order && header.shape;
  }
};

NpyHeader read_header(InputFile& file, const std::string& path, const char* code) {
  char start[8] = {};
  std::string_view got(start, file.read(start, sizeof start));
  if (got.starts_with("PK")) fail(code, path, " is an .npz archive; save one array with numpy.save");
  if (!got.starts_with(kNpyMagic)) fail(code, path, " is not an .npy file; write it with numpy.save");
  if (got.size() < sizeof start) fail(code, path, " is truncated inside its header");
  int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3) fail(code, path, " has .npy version ", version, "; 1 to 3 are read");
  uint32_t length = 0;
  size_t width = version == 1 ? 2 : 4;
  if (file.read(&length, width) < width) fail(code, path, " is truncated inside its header");
  if (length > kMaxHeaderBytes) fail(code, path, " has a header of ", length, " bytes, which is too long");
  std::string literal(length, ' ');
  if (file.read(literal.data(), length) < length) fail(code, path, " is truncated inside its header");
  NpyHeader header;
  if (!HeaderParser{literal}.dict(header)) {
    fail(code, path, " has a damaged header, or holds records instead of plain numbers");
  }
  return header;
}

const ElementType* find_element_type(std::string_view descr) {
  if (descr.find_first_of("<>|=") == 0) descr.remove_prefix(1);
  for (const ElementType& type : kElementTypes) {
    if (descr == text(type.kind, type.size)) return &type;
  }
  return nullptr;
}

std::vector<char> to_c_order(const std::vector<char>& from, const Shape& shape, size_t size) {
  std::vector<char> to(from.size());
  for (size_t source = 0, count = from.size() / size; source < count; ++source) {
    size_t rest = source, target = 0;
    for (int64_t axis : shape) {
      target = target * axis + rest % axis;
      rest /= axis;
    }
    std::memcpy(&to[target * size], &from[source * size], size);
  }
  return to;
}

}  // namespace

Array read_npy(const std::string& path, const char* code) {
  InputFile file(path, code);
  NpyHeader header = read_header(file, path, code);
  const ElementType* type = find_element_type(*header.descr);
  if (!type) fail(code, path, " holds the type '", *header.descr, "'; floats, integers and bool are read");
  Array array{type->name, *header.shape, {}};
  size_t bytes = type->size;
  for (int64_t axis : array.shape) {
    if (__builtin_mul_overflow(bytes, axis, &bytes)) fail(code, path, " declares an impossible shape");
  }
  // Grown as the data arrives: a header cannot make us allocate what the file does not hold.
  while (array.bytes.size() < bytes) {
    size_t have = array.bytes.size(), more = std::min(bytes - have, std::max<size_t>(have, 1 << 20));
    array.bytes.resize(have + more);
    if (size_t got = file.read(&array.bytes[have], more); got < more) {
      fail(code, path, " is truncated: ", describe(array.dtype, array.shape), " needs ", bytes,
           " bytes, and it holds ", have + got);
    }
  }
  if (char extra; file.read(&extra, 1)) fail(code, path, " goes on after the end of its array");
  if (header.descr->starts_with(">")) {
    for (auto at = array.bytes.begin(); at != array.bytes.end(); at += type->size) {
      std::reverse(at, at + type->size);
    }
  }
  if (*header.fortran_order) array.bytes = to_c_order(array.bytes, array.shape, type->size);
  return array;
}

void write_npy(const std::string& path, const std::string& dtype, const Shape& shape, const void* data) {
  const ElementType& type = element_type(dtype);
  std::string header = text("{'descr': '", type.size == 1 ? '|' : '<', type.kind, type.size,
                            "', 'fortran_order': False, 'shape': (");
  for (int64_t axis : shape) header += text(axis, ", ");
  header += "), }";
  header.append(63 - (header.size() + 10) % 64, ' ').append("\n");
  header = text(kNpyMagic, '\1', '\0', char(header.size()), char(header.size() >> 8), header);
  size_t bytes = element_count(shape) * type.size;
  FILE* file = std::fopen(path.c_str(), "wbe");
  bool written = file && std::fwrite(header.data(), header.size(), 1, file) == 1 &&
                 (bytes == 0 || std::fwrite(data, bytes, 1, file) == 1);
  if (file && std::fclose(file) != 0) written = false;
  if (!written) fail("bad-input", "cannot write ", path, ": ", std::strerror(errno));
}

}  // namespace jetship
