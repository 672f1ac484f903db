#include "commands/options.h"

#include <algorithm>
#include <cerrno>
#include <iomanip>

#include "core/failure.h"

namespace jetship {

Options::Options(const std::vector<std::string>& words, const std::vector<std::string>& known) {
  for (size_t i = 0; i < words.size(); ++i) {
    size_t equals = words[i].find('=');
    std::string name = words[i].substr(0, equals);
    if (std::find(known.begin(), known.end(), name) == known.end()) {
      fail("bad-input", "unknown argument '", words[i], "'; see ", program_invocation_short_name, " --help");
    }
    if (equals == std::string::npos && ++i == words.size()) fail("bad-input", name, " needs a value");
    values_[name].push_back(equals == std::string::npos ? words[i] : words[i].substr(equals + 1));
  }
}

std::vector<std::string> Options::all(const std::string& name) const {
  return values_.contains(name) ? values_.at(name) : std::vector<std::string>{};
}

std::string Options::required(const std::string& name) const {
  std::vector<std::string> values = all(name);
  if (values.empty() || values[0].empty())
    fail("bad-input", name, " is missing; see ", program_invocation_short_name, " --help");
  if (values.size() > 1) fail("bad-input", name, " is given more than once");
  return values[0];
}

double Options::number(const std::string& name, double otherwise, double least, double most) const {
  if (!values_.contains(name)) return otherwise;
  std::string given = required(name);
  char* end = nullptr;
  double value = std::strtod(given.c_str(), &end);
  if (*end || !(value >= least && value <= most)) {
    fail("bad-input", name, " is '", given, "'; give a plain number from ", std::setprecision(15), least,
         " to ", most);
  }
  return value;
}

}  // namespace jetship
