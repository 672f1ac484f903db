// Ends the process with a last line of output, even from inside a driver call that never returns.
#pragma once

#include <string>

namespace jetship {

// One at a time.
class Deadline {
 public:
  Deadline(double seconds, const std::string& last_line);
  ~Deadline();
};

}  // namespace jetship
