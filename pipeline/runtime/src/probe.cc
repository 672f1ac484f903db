// Prints what the driver says of the GPU, as JSON. It needs only libc and libdl.
#include <stdio.h>

#include "cuda/driver_api.h"

using namespace jetship;

static int report_error(const char* name) {
  printf("{\"gpu\": null, \"gpu_error\": \"%s\"}\n", name);
  return 0;
}

static CuResult ask_free_memory(const DriverApi& api, int device, size_t* free) {
  CuHandle context = nullptr;
  if (CuResult result = api.cuDevicePrimaryCtxRetain(&context, device)) return result;
  size_t total = 0;
  CuResult result = api.cuCtxPushCurrent_v2(context);
  if (!result) result = api.cuMemGetInfo_v2(free, &total);
  api.cuCtxPopCurrent_v2(&context);
  api.cuDevicePrimaryCtxRelease(device);
  return result;
}

int main() {
  DriverApi api;
  if (!api.open()) {
    puts("{\"gpu\": null, \"gpu_error\": null}");
    return 0;
  }
  if (api.missing) return report_error("CUDA_ERROR_INSUFFICIENT_DRIVER");
  int device = 0, version = 0;
  size_t free = 0, total = 0;
  char name[256] = {};
  CuResult result = api.cuInit(0);
  if (!result) result = api.cuDriverGetVersion(&version);
  if (!result) result = api.cuDeviceGet(&device, 0);
  if (!result) result = api.cuDeviceGetName(name, sizeof name - 1, device);
  if (!result) result = api.cuDeviceTotalMem_v2(&total, device);
  if (!result) result = ask_free_memory(api, device, &free);
  if (result) return report_error(api.error_name(result));
  for (char* c = name; *c; ++c) {
    if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\') *c = '?';
  }
  auto number = [&](int which) { return api.attribute(which, device); };
  auto flag = [&](int which) { return number(which) ? "true" : "false"; };
  printf(
      "{\"gpu\": {\"name\": \"%s\", \"sm\": %d, \"driver\": [%d, %d], \"integrated\": %s, "
      "\"multiprocessors\": %d, \"registers_per_block\": %d, \"shared_per_block\": %d, "
      "\"memory_total\": %zu, \"memory_free\": %zu, \"watchdog\": %s}, \"gpu_error\": null}\n",
      name, number(kCapabilityMajor) * 10 + number(kCapabilityMinor), version / 1000, version % 1000 / 10,
      flag(kIntegrated), number(kMultiprocessors), number(kRegistersPerBlock), api.shared_per_block(device),
      total, free, flag(kWatchdog));
  return 0;
}
