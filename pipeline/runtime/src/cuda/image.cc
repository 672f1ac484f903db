#include "cuda/image.h"

#include <cstdlib>
#include <cstring>
#include <memory>

#include "core/failure.h"
#include "cuda/kept_ptx.h"

namespace jetship {

// The cubin that the driver makes of `ptx`, or "". A plain load compiles too, but gives nothing to keep.
static std::string link_ptx(const std::string& ptx) {
  constexpr int kPtxInput = 1;
  const DriverApi& api = driver();
  CuHandle linker = nullptr;
  if (!api.has_linker || api.cuLinkCreate_v2(0, nullptr, nullptr, &linker) != 0) return "";
  std::unique_ptr<void, CuResult (*)(CuHandle)> owner(linker, api.cuLinkDestroy);
  void* cubin = nullptr;
  size_t bytes = 0;
  if (api.cuLinkAddData_v2(linker, kPtxInput, ptx.c_str(), ptx.size() + 1, "model", 0, nullptr, nullptr) !=
          0 ||
      api.cuLinkComplete(linker, &cubin, &bytes) != 0) {
    return "";
  }
  return std::string(static_cast<const char*>(cubin), bytes);
}

LoadedImage::LoadedImage(const std::string& image, Gpu& gpu) {
  if (!image.starts_with("\177ELF")) {
    if (load_compiled(image, gpu)) return;
    if (gpu.ptx_on_trial) gpu.ptx_on_trial->origin = "compiled";
  }
  constexpr int kErrorLog = 5, kErrorLogSize = 6;
  char log[2048] = {};
  int options[] = {kErrorLog, kErrorLogSize};
  void* values[] = {log, reinterpret_cast<void*>(sizeof log - 1)};
  if (CuResult result = driver().cuModuleLoadDataEx(&handle, image.c_str(), 2, options, values)) {
    fail_in_driver(result,
                   text("loading the kernels on an sm_", driver().attribute(kCapabilityMajor, gpu.device),
                        driver().attribute(kCapabilityMinor, gpu.device), " GPU", *log ? ": " : "", log));
  }
}

bool LoadedImage::try_cubin(const std::string& cubin) {
  return !cubin.empty() && driver().cuModuleLoadDataEx(&handle, cubin.data(), 0, nullptr, nullptr) == 0;
}

bool LoadedImage::load_compiled(const std::string& ptx, Gpu& gpu) {
  const char* setting = std::getenv("JETSHIP_KEPT_PTX");
  if (setting && std::strcmp(setting, "0") == 0) return false;
  // A candidate of `tune` is timed as a release will run it: linking changes a kernel's registers.
  if (gpu.release_folder.empty()) return try_cubin(link_ptx(ptx));
  KeptPtx kept(gpu.release_folder, gpu.library, ptx, gpu.device);
  PtxOnTrial* trial = gpu.ptx_on_trial;
  if (trial && !trial->origin) trial->origin = "kept";
  if (try_cubin(kept.read(gpu.release_folder))) return true;
  if (!trial || !kept.can_write()) return false;
  if (auto made = trial->cubins.find(gpu.library); made != trial->cubins.end()) {
    return try_cubin(made->second.second);
  }
  auto adopt = [&](const std::string& cubin) {
    if (!try_cubin(cubin)) return false;
    trial->cubins.try_emplace(gpu.library, kept, cubin);
    return true;
  };
  for (const std::string& other : kept.other_releases()) {
    if (adopt(kept.read(other))) return true;
  }
  return adopt(link_ptx(ptx));
}

}  // namespace jetship
