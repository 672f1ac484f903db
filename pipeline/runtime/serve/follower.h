// Keeps the release that a link names loaded.
#pragma once

#include <atomic>

#include "release.h"

namespace jetship::serve {

class Follower {
 public:
  // `id` names the first release, where its folder's name does not.
  Follower(std::string link, const std::string& id, int threads);

  // A request keeps the release that it began with.
  std::shared_ptr<Release> live() const;
  // Loads the release beside the live one, if the link has moved. If that fails, the live one stays.
  void look();

  std::atomic<size_t> switches = 0, failed_loads = 0;

 private:
  const std::string link_;
  const int threads_;
  std::string folder_, tried_;
  mutable std::mutex mutex_;
  std::shared_ptr<Release> live_, retired_;
};

// "" if the path leads nowhere.
std::string resolved(const std::string& path);
std::string parent(const std::string& path);
std::string last_name(const std::string& path);
// As `resolved`, but throws "bad-release".
std::string release_folder(const std::string& path);
// The folder's name, less the number that the installer gives a mended copy.
std::string release_id(const std::string& folder);

}  // namespace jetship::serve
