// The two native processes behind the driver: the engine, and the loader that makes twins.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "driver.h"

namespace sim {
namespace {

struct Helper {
  pid_t process = -1;
  int socket = -1;  // Its standard input and output.
};

// `variable` holds a shell command.
Helper Start(const char* variable) {
  int ends[2];
  const char* command[] = {"/bin/sh", "-c", std::getenv(variable), nullptr};
  if (!command[2] || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return {};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  Helper helper{-1, ends[0]};
  char* no_environment[] = {nullptr};
  posix_spawn(&helper.process, command[0], &actions, nullptr, const_cast<char**>(command), no_environment);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  return helper;
}

}  // namespace

Answer AskEngine(Op op, uint64_t a, uint64_t b, uint64_t c, std::string_view payload) {
  static const int engine = Start("JETSHIP_SIM_ENGINE").socket;
  Request request{op, a, b, c, payload.size()};
  Reply reply;
  if (SendAll(engine, &request, sizeof request) && SendAll(engine, payload.data(), payload.size()) &&
      ReceiveAll(engine, &reply, sizeof reply)) {
    Answer answer{static_cast<int>(reply.status), reply.value, std::string(reply.payload_bytes, '\0')};
    if (ReceiveAll(engine, answer.payload.data(), answer.payload.size())) {
      if (answer.status) Refuse(answer.status, answer.payload);
      return answer;
    }
  }
  return {Refuse(kLaunchFailed, "the engine has gone"), 0, {}};
}

std::string AskLoader(std::string_view image) {
  Helper loader = Start("JETSHIP_SIM_LOADER");
  SendAll(loader.socket, image.data(), image.size());
  shutdown(loader.socket, SHUT_WR);
  std::string printed;
  for (char next; ReceiveAll(loader.socket, &next, 1);) printed += next;
  close(loader.socket);
  if (loader.process > 0) waitpid(loader.process, nullptr, 0);
  return printed;
}

}  // namespace sim
