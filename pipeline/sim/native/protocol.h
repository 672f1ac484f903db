// How the stand-in driver talks to the engine, which owns device memory and runs kernels.
// The driver may run under qemu; the engine is always native. Both are little-endian and 64-bit.
#pragma once

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>

namespace sim {

enum class Op : uint64_t {
  kAllocate,  // a: bytes, b: alignment -> value: address
  kFree,      // a: address
  kWrite,     // a: address, payload: data
  kRead,      // a: address, b: bytes -> payload: data
  kCopy,      // a: to, b: from, c: bytes
  kOpen,      // payload: a twin's path -> value: twin
  kFind,      // a: twin, payload: name -> value: kernel, payload: one byte a parameter, its size
  kLaunch,    // a: kernel, payload: Shape, then eight bytes an argument
};

struct Request {
  Op op;
  uint64_t a, b, c, payload_bytes;
};

// The status is a CUresult. Unless it is 0, the payload is a message.
struct Reply {
  uint64_t status, value, payload_bytes;
};

struct Shape {
  uint32_t grid[3], block[3];
  uint64_t dynamic_shared;
};

enum Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kInvalidContext = 201,
  kInvalidHandle = 400,
  kNotFound = 500,
  kIllegalAddress = 700,
  kLaunchOutOfResources = 701,
  kMisalignedAddress = 716,
  kLaunchFailed = 719,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kUnknown = 999,
};

inline bool SendAll(int socket, const void* data, size_t bytes) {
  for (auto* next = static_cast<const char*>(data); bytes > 0;) {
    ssize_t sent = send(socket, next, bytes, MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent <= 0) return false;
    next += sent, bytes -= sent;
  }
  return true;
}

inline bool ReceiveAll(int socket, void* data, size_t bytes) {
  for (auto* next = static_cast<char*>(data); bytes > 0;) {
    ssize_t received = recv(socket, next, bytes, 0);
    if (received < 0 && errno == EINTR) continue;
    if (received <= 0) return false;
    next += received, bytes -= received;
  }
  return true;
}

}  // namespace sim
