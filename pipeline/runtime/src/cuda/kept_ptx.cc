#include "cuda/kept_ptx.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <string_view>
#include <tuple>

#include "core/failure.h"
#include "core/file.h"
#include "cuda/driver.h"

namespace jetship {
namespace {

// compiled-ptx.bin for model.so, and compiled-ptx-1.bin for model-1.so.
std::string kept_file(const std::string& library) {
  size_t end = std::min(library.rfind('.'), library.size()), start = std::min(library.find('-'), end);
  return "/compiled-ptx" + library.substr(start, end - start) + ".bin";
}

std::string checksum(std::string_view bytes) {
  return text(bytes.size(), ":", std::hash<std::string_view>()(bytes));
}

// Every JetPack 4 reports version 10020, so the library's size tells its builds apart. Unlike its path
// and its time, that is the same inside a container.
std::string driver_identity() {
  int version = 0;
  driver().cuDriverGetVersion(&version);
  Dl_info library{};
  struct stat file{};
  if (dladdr(reinterpret_cast<void*>(driver().cuInit), &library)) stat(library.dli_fname, &file);
  return text(version, ":", file.st_size);
}

// The installer has yet to write its links and history.
bool leaves_room(const std::string& folder, size_t bytes) {
  constexpr size_t kSpareBytes = 1 << 20;
  struct statvfs disk{};
  if (statvfs(folder.c_str(), &disk) != 0 || disk.f_blocks == 0) return true;
  return disk.f_bavail * disk.f_frsize >= bytes + kSpareBytes;
}

}  // namespace

KeptPtx::KeptPtx(const std::string& release, const std::string& library, const std::string& ptx, int device)
    : release_(release),
      file_(kept_file(library)),
      key_(text("jetship-compiled-ptx 1 ptx=", checksum(ptx), " driver=", driver_identity(),
                " sm=", driver().attribute(kCapabilityMajor, device),
                driver().attribute(kCapabilityMinor, device), "\n")) {}

std::string KeptPtx::read(const std::string& folder) const {
  std::string path = folder + file_, start(key_.size(), '\0');
  if (struct stat file; stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return "";
  try {
    InputFile(path, "bad-release").read(start.data(), start.size());
    if (start != key_) return "";
    std::string whole = read_file(path, "bad-release");
    // The driver is told no size and checks no sum, so it would run a damaged cubin or read past its end.
    std::string cubin = whole.substr(whole.find('\n', key_.size()) + 1);
    return whole.starts_with(key_ + checksum(cubin) + "\n") ? cubin : "";
  } catch (const std::exception&) {
    return "";
  }
}

std::vector<std::string> KeptPtx::other_releases() const {
  // Only in the installer's folders: the neighbours of any other may be anyone's.
  std::string parent = release_.substr(0, release_.rfind('/'));
  if (release_.ends_with("/staging")) parent += "/releases";
  if (!parent.ends_with("/releases") || access((parent + "/../.jetship").c_str(), F_OK) != 0) return {};
  std::vector<std::string> folders;
  std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(parent.c_str()), closedir);
  while (dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    if (entry->d_name[0] != '.') folders.push_back(parent + "/" + entry->d_name);
  }
  return folders;
}

bool KeptPtx::can_write() const { return access(release_.c_str(), W_OK) == 0; }

bool KeptPtx::write(const std::string& cubin) const {
  std::string path = release_ + file_, draft = path + ".new";
  std::string whole = key_ + checksum(cubin) + "\n" + cubin;
  unlink(draft.c_str());
  if (!leaves_room(release_, whole.size())) return false;
  int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return false;
  // Whoever may read model.so may read this, whatever the umask and the user of this process.
  if (struct stat model; stat((release_ + "/model.so").c_str(), &model) == 0) {
    std::ignore = fchown(file, geteuid() == 0 ? model.st_uid : uid_t(-1), model.st_gid);
    fchmod(file, model.st_mode & 0664);
  }
  bool written = ::write(file, whole.data(), whole.size()) == ssize_t(whole.size()) && fsync(file) == 0;
  if (close(file) == 0 && written && rename(draft.c_str(), path.c_str()) == 0) return true;
  unlink(draft.c_str());
  return false;
}

void PtxOnTrial::keep() {
  for (const auto& [library, cubin] : cubins) {
    if (!cubin.first.write(cubin.second)) origin = "compiled";
  }
}

}  // namespace jetship
