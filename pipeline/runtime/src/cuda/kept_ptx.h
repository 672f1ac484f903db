// What the driver made of a release's PTX, kept in the release's folder so that no later load compiles it.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace jetship {

// The file is a line that names the PTX and the driver, a line with the cubin's checksum, and the cubin.
// Nothing here fails: without a usable file, the PTX is loaded.
class KeptPtx {
 public:
  KeptPtx(const std::string& release, const std::string& library, const std::string& ptx, int device);

  // The cubin in a release's folder, or "" unless it is whole and of this PTX and driver.
  std::string read(const std::string& folder) const;
  // The model's other releases on this device. Retraining leaves their PTX the same.
  std::vector<std::string> other_releases() const;
  bool can_write() const;
  // Replaces the release's file atomically. False if it could not.
  bool write(const std::string& cubin) const;

 private:
  std::string release_, file_, key_;
};

// The cubins that a smoke test's loads have made or borrowed. An application may load the release
// meanwhile, so they reach its folder only once they have passed.
struct PtxOnTrial {
  std::map<std::string, std::pair<KeptPtx, std::string>> cubins;  // By library.
  const char* origin = nullptr;  // After a load of PTX: "kept" if the next need not compile, or "compiled".

  void keep();
};

}  // namespace jetship
