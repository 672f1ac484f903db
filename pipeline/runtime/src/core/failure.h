// The one exception that the runtime throws.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace jetship {

template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

struct Failure : std::runtime_error {
  Failure(const std::string& code, const std::string& message);
  int exit_status() const;

  std::string code;
  std::string message;
};

template <typename... Parts>
[[noreturn]] void fail(const std::string& code, const Parts&... parts) {
  throw Failure(code, text(parts...));
}

// Inside a catch block: the exception being handled, whoever threw it.
Failure current_failure();

}  // namespace jetship
