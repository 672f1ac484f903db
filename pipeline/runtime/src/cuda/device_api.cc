#include <tvm/ffi/c_api.h>

#include "core/failure.h"
#include "cuda/backend.h"
#include "cuda/gpu.h"

namespace jetship {
namespace {

class CudaDeviceApi final : public tvm::runtime::DeviceAPI {
 public:
  void SetDevice(DLDevice) override {}

  void GetAttr(DLDevice, tvm::runtime::DeviceAttrKind kind, tvm::ffi::Any* value) override {
    if (kind == tvm::runtime::kExist) *value = 1;
  }

  void* AllocDataSpace(DLDevice, size_t bytes, size_t, DLDataType) override {
    return Gpu::current().allocate(bytes);
  }

  void FreeDataSpace(DLDevice, void* block) override { Gpu::current().release(block); }

  // Compiled code calls this directly, and no exception may pass through it.
  void* AllocWorkspace(DLDevice, size_t bytes, DLDataType) override {
    try {
      return Gpu::current().allocate(bytes);
    } catch (const std::exception& error) {
      TVMFFIErrorSetRaisedFromCStr("RuntimeError", error.what());
      return nullptr;
    }
  }

  void StreamSync(DLDevice, TVMStreamHandle) override { Gpu::current().synchronize(); }

 protected:
  void CopyDataFromTo(const void* from, size_t from_offset, void* to, size_t to_offset, size_t bytes,
                      DLDevice from_device, DLDevice to_device, DLDataType, TVMStreamHandle) override {
    Gpu& gpu = Gpu::current();
    from = static_cast<const char*>(from) + from_offset;
    to = static_cast<char*>(to) + to_offset;
    if (from_device.device_type != kDLCUDA) {
      gpu.upload(to, from, bytes);
    } else if (to_device.device_type != kDLCUDA) {
      gpu.download(to, from, bytes);
    } else {
      return gpu.copy(to, from, bytes);
    }
    gpu.synchronize();  // TVM reads or frees the host's side at once.
  }
};

}  // namespace

tvm::runtime::DeviceAPI* cuda_device_api() {
  static auto* api = new CudaDeviceApi;
  return api;
}

}  // namespace jetship
