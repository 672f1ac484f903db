// The command line of `serve`.
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "address.h"
#include "commands/options.h"
#include "core/file.h"
#include "service.h"

namespace jetship::serve {
namespace {

constexpr const char* kUsage =
    R"(Serves the model over HTTP, by the Open Inference Protocol, and follows `current`.

  --port N              default: 8000; 0 takes a free one
  --bind ADDRESS        default: 127.0.0.1; any but a loopback address needs one of the next two
  --token-file FILE     clients must send its text as "Authorization: Bearer TOKEN"
  --no-token            anyone who can reach the port may use the model
  --max-body BYTES      default: 1 MiB more than the inputs take as JSON
  --max-connections N   default: 256
  --max-queue N         requests that are being read, wait or run; default: 128
  --max-queue-bytes N   their bodies together; default: 512 MiB
  --threads N           for a CPU target
  --release DIR         serve this folder or link instead
  --release-id ID       what to call it; default: the folder's name
  --smoke               first pass `run smoke`
  --check [--wait S]    serve nothing: succeed once the server on that port answers with the live release

SIGTERM and Ctrl-C end it once the requests that have begun are answered.
Exit status: 0 done, 1 the check failed, 2 bad input, 4 too little memory, 6 failed.
)";

constexpr timespec kLookEvery{0, 100'000'000};

bool is_link(const std::string& path) {
  struct stat file;
  return lstat(path.c_str(), &file) == 0 && S_ISLNK(file.st_mode);
}

// The link that this program was started through, or the installer's, or else its own folder.
std::string own_release(const std::string& started_as) {
  std::string folder = parent(resolved("/proc/self/exe")), current = parent(parent(folder)) + "/current";
  if (is_link(parent(started_as)) && resolved(parent(started_as)) == folder) return parent(started_as);
  return last_name(parent(folder)) == "releases" && is_link(current) ? current : folder;
}

std::string read_token(const std::string& file) {
  std::string token = read_file(file, "bad-input");
  if (token.starts_with("\xef\xbb\xbf")) token.erase(0, 3);  // A byte order mark.
  token.erase(token.find_last_not_of(" \t\r\n") + 1).erase(0, token.find_first_not_of(" \t\r\n"));
  if (token.empty() || token.size() > 4096 ||
      std::ranges::any_of(token, [](char c) { return c <= ' ' || c > '~'; })) {
    fail("bad-input", file, " must hold one word of ASCII; make one with `openssl rand -hex 32`");
  }
  return token;
}

int run_smoke(const std::string& release, int threads) {
  std::string runner = release + "/run", count = text(threads);
  pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execl(runner.c_str(), runner.c_str(), "smoke", "--threads", count.c_str(), nullptr);
    std::fprintf(stderr, "serve: cannot start %s: %s\n", runner.c_str(), std::strerror(errno));
    _exit(2);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0)
    fail("runtime-error", "cannot run smoke: ", std::strerror(errno));
  return WIFEXITED(status) ? WEXITSTATUS(status) : 6;
}

int check(const Address& address, int port, std::string release, double seconds) {
  auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  std::string id = release_id(release_folder(release));
  release.erase(release.find_last_not_of('/') + 1);  // With a slash, a link would pass for a folder.
  std::string wanted = text("\r\n", kReleaseHeader, ": ", is_link(release) ? id + "\r\n" : "");
  for (;; nanosleep(&kLookEvery, nullptr)) {
    std::string answer = address.get(kReadyPath);
    bool ready = answer.starts_with("HTTP/1.1 200");
    if (ready && answer.find(wanted) != std::string::npos) return 0;
    if (std::chrono::steady_clock::now() < deadline) continue;
    std::string fault = ready ? "does not serve release " + id : "is not ready";
    std::fprintf(stderr, "serve: %s %s; the server's log may say why\n", address.url(port).c_str(),
                 fault.c_str());
    return 1;
  }
}

// Bodies then reuse one heap's pages, instead of faulting in new ones or leaving some with each thread.
void keep_memory_flat() {
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

// Until this is called, a signal ends the process at once, also as a container's first.
sigset_t hold_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (int number : {SIGTERM, SIGINT}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

int serve(const std::string& started_as, std::vector<std::string> words) {
  auto flag = [&](const char* name) { return std::erase(words, name) > 0; };
  if (flag("--help") || flag("-h")) return std::fputs(kUsage, stdout) < 0;
  bool no_token = flag("--no-token"), smoke = flag("--smoke"), only_check = flag("--check");
  Options options(words,
                  {"--port", "--bind", "--token-file", "--max-body", "--max-connections", "--max-queue",
                   "--max-queue-bytes", "--threads", "--release", "--release-id", "--wait"});
  auto given = [&](const char* name, const std::string& otherwise) {
    return options.all(name).empty() ? otherwise : options.required(name);
  };
  int port = options.number("--port", 8000, 0, 65535);
  Address address(given("--bind", "127.0.0.1"), port);
  std::string release = given("--release", own_release(started_as)), token_file = given("--token-file", "");
  if (only_check) return check(address, port, release, options.number("--wait", 0, 0, 86400));
  if (no_token && !token_file.empty()) fail("bad-input", "--token-file and --no-token contradict each other");
  if (!no_token && token_file.empty() && !address.is_loopback()) {
    fail("bad-input", "other machines can reach ", address.host,
         "; give --token-file FILE, or --no-token to let anyone in");
  }
  std::string token = token_file.empty() ? "" : read_token(token_file);
  Limits limits{size_t(options.number("--max-body", 0, 1, 1e12)),
                size_t(options.number("--max-connections", 256, 1, 900)),  // Within the usual 1,024 files.
                size_t(options.number("--max-queue", 128, 1, 900)),
                size_t(options.number("--max-queue-bytes", 512 << 20, 1, 1e12))};

  if (int status = smoke ? run_smoke(release, options.threads()) : 0) {
    std::fputs("serve: the smoke test failed, so nothing is served\n", stderr);
    return status;
  }
  keep_memory_flat();
  sigset_t signals = hold_signals();  // Before there are threads, which inherit that.
  Follower follower(release, given("--release-id", ""), options.threads());
  Service service(follower, token, limits);
  int bound = service.server.listen(address.host, port);
  if (bound < 0) {
    fail("bad-input", "cannot listen on ", address.url(port), ": ", std::strerror(errno),
         "; give another --port or --bind");
  }
  std::fprintf(stderr, "serve: release %s of %s is at %s\n", follower.live()->id.c_str(),
               follower.live()->model.c_str(), address.url(bound).c_str());
  while (sigtimedwait(&signals, nullptr, &kLookEvery) < 0 && !service.is_broken) follower.look();
  service.server.drain();
  if (service.is_broken)
    fail("cuda-error", "the driver fails every call after that error; start serve again");
  return 0;
}

}  // namespace
}  // namespace jetship::serve

int main(int count, char** arguments) {
  for (int number : {SIGTERM, SIGINT}) signal(number, [](int number) { _exit(128 + number); });
  signal(SIGPIPE, SIG_IGN);  // The log's reader may go away.
  try {
    return jetship::serve::serve(arguments[0], {arguments + 1, arguments + count});
  } catch (...) {
    jetship::Failure failure = jetship::current_failure();
    std::fprintf(stderr, "serve: %s [%s]\n", failure.message.c_str(), failure.code.c_str());
    return failure.exit_status();
  }
}
