#include "model/library.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <mutex>

#include "core/file.h"
#include "core/thread_pool.h"
#include "cuda/backend.h"

namespace jetship {
namespace {

void join_tvm() {
  // model.so finds TVM's functions by name, also when we were loaded privately, as Python does.
  for (const char* name : {"libtvm_ffi.so", "libtvm_runtime.so"}) {
    dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
  }
  auto device_api = [] { return static_cast<void*>(cuda_device_api()); };
  ffi::Function::SetGlobal("device_api.cuda", ffi::Function::FromTyped(device_api), true);
  ffi::Function::SetGlobal("ffi.Module.load_from_bytes.cuda", ffi::Function::FromTyped(load_cuda_module),
                           true);
}

// Compiled code keeps its kernels in global variables, and the loader shares a file between all who
// open it, hard links included. So each model gets a copy, in memory.
struct PrivateCopy {
  explicit PrivateCopy(const std::string& original) {
    std::string bytes = read_file(original, "bad-release");
    descriptor = syscall(SYS_memfd_create, "model.so", 1U /* MFD_CLOEXEC */);
    if (descriptor < 0 || write(descriptor, bytes.data(), bytes.size()) != ssize_t(bytes.size())) {
      path = original;
      return;
    }
    path = text("/proc/self/fd/", descriptor);
    // An earlier copy may be loaded under this name still.
    while (void* earlier = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      dlclose(earlier);
      path.insert(0, "/");
    }
    if (access(path.c_str(), R_OK) != 0) path = original;
  }
  ~PrivateCopy() {
    if (descriptor >= 0) close(descriptor);
  }

  int descriptor;
  std::string path;
};

}  // namespace

ffi::Module load_library(const std::string& path) {
  static std::once_flag joined;
  std::call_once(joined, join_tvm);
  PrivateCopy copy(path);
  std::unique_ptr<void, int (*)(void*)> handle(dlopen(copy.path.c_str(), RTLD_LAZY), dlclose);
  if (!handle) fail("bad-release", "cannot load ", path, ": ", dlerror());
  auto module = ffi::Function::GetGlobalRequired("ffi.Module.load_from_file.so")(copy.path, "so");
  if (void* launcher = dlsym(handle.get(), "__TVMBackendParallelLaunch")) {
    *static_cast<decltype(&ThreadPool::launch)*>(launcher) = ThreadPool::launch;
  }
  return module.cast<ffi::Module>();
}

ffi::Function function_of(const ffi::Module& module, const std::string& name) {
  ffi::Optional<ffi::Function> function = module->GetFunction(name, true);
  if (!function.has_value()) fail("bad-release", "the compiled code has no function ", name);
  return *function;
}

void load_extra_operators(const std::string& release) {
  const std::string name = "libtvm_runtime_extra.so", path = release + "/lib/" + name;
  // A second copy, from another release, would register its functions twice.
  if (access(path.c_str(), F_OK) != 0 || dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD)) return;
  if (!dlopen(path.c_str(), RTLD_LAZY | RTLD_GLOBAL)) fail("bad-release", "cannot load ", dlerror());
}

}  // namespace jetship
