#include "follower.h"

#include <limits.h>
#include <malloc.h>

#include <cstdio>
#include <utility>

#include "core/failure.h"

namespace jetship::serve {

std::string resolved(const std::string& path) {
  char real[PATH_MAX];
  return realpath(path.c_str(), real) ? real : "";
}

std::string parent(const std::string& path) { return path.substr(0, path.rfind('/')); }

std::string last_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::string release_folder(const std::string& path) {
  std::string folder = resolved(path);
  if (folder.empty()) fail("bad-release", "there is no release at ", path);
  return folder;
}

std::string release_id(const std::string& folder) {
  std::string name = last_name(folder);
  return last_name(parent(folder)) == "releases" && name.find('.') == 12 ? name.substr(0, 12) : name;
}

Follower::Follower(std::string link, const std::string& id, int threads)
    : link_(std::move(link)), threads_(threads), folder_(release_folder(link_)), tried_(folder_) {
  live_ = std::make_shared<Release>(folder_, id.empty() ? release_id(folder_) : id, threads_);
}

std::shared_ptr<Release> Follower::live() const {
  std::lock_guard lock(mutex_);
  return live_;
}

void Follower::look() {
  // Freed here, which spares a request the wait. No third release is loaded before that.
  if (retired_.use_count() > 1) return;
  if (std::exchange(retired_, nullptr)) malloc_trim(0);
  std::string folder = resolved(link_);
  if (folder.empty() || folder == std::exchange(tried_, folder) || folder == folder_) return;
  try {
    auto next = std::make_shared<Release>(folder, release_id(folder), threads_);
    std::lock_guard lock(mutex_);
    retired_ = std::exchange(live_, next);
    folder_ = folder;
  } catch (...) {
    Failure failure = current_failure();
    ++failed_loads;
    std::fprintf(stderr, "serve: release %s keeps running, as %s cannot take over: %s [%s]\n",
                 live_->id.c_str(), folder.c_str(), failure.message.c_str(), failure.code.c_str());
    return;
  }
  ++switches;
  std::fprintf(stderr, "serve: release %s has taken over\n", live_->id.c_str());
}

}  // namespace jetship::serve
