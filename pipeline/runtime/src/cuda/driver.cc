#include "cuda/driver.h"

#include "core/failure.h"

namespace jetship {

static const char* code_of(CuResult result) {
  switch (result) {
    case 2: return "out-of-memory";
    case 34: return "no-driver";  // The toolkit's stub library.
    case 35:
    case 803:
    case 804: return "driver-too-old";
    case 100:
    case 101: return "no-device";
    case 209: return "no-binary-for-gpu";
    case 218: return "invalid-ptx";
    case 222: return "unsupported-ptx";
    case 700: return "illegal-address";
    case 701: return "launch-out-of-resources";
    case 702: return "watchdog-timeout";
    default: return "cuda-error";
  }
}

static DriverApi start_driver() {
  DriverApi api;
  if (!api.open()) fail("no-driver", "the NVIDIA driver cannot be loaded: ", dlerror());
  if (api.missing) fail("driver-too-old", "the NVIDIA driver lacks ", api.missing);
  if (CuResult result = api.cuInit(0)) fail(code_of(result), api.error_name(result), " in cuInit");
  return api;
}

const DriverApi& driver() {
  static const DriverApi api = start_driver();
  return api;
}

void fail_in_driver(CuResult result, const std::string& doing) {
  fail(code_of(result), driver().error_name(result), " while ", doing);
}

}  // namespace jetship
