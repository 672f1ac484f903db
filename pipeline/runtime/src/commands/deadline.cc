#include "commands/deadline.h"

#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

namespace jetship {

static std::string deadline_line;

static void set_timer(double seconds) {
  long microseconds = seconds * 1e6;
  itimerval timer{{0, 0}, {microseconds / 1000000, microseconds % 1000000}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

Deadline::Deadline(double seconds, const std::string& last_line) {
  deadline_line = last_line + "\n";
  signal(SIGALRM, [](int) {
    [[maybe_unused]] ssize_t written = write(STDOUT_FILENO, deadline_line.data(), deadline_line.size());
    _exit(6);
  });
  set_timer(seconds);
}

Deadline::~Deadline() { set_timer(0); }

}  // namespace jetship
