// Streams, graphs and events. Work is done as it is enqueued, so there is never anything to wait for.
#include <memory>
#include <vector>

#include "driver.h"

namespace sim {
namespace {

using Graph = std::vector<std::function<int()>>;

struct Stream {
  std::unique_ptr<Graph> capture;
  bool spoiled = false;
};

Stream* Capturing(void* handle) {
  auto* stream = static_cast<Stream*>(handle);
  return stream && stream->capture ? stream : nullptr;
}

}  // namespace

int Enqueue(void* handle, std::function<int()> work) {
  Stream* stream = Capturing(handle);
  if (!stream) return work();
  stream->capture->push_back(std::move(work));
  return stream->spoiled ? kCaptureInvalidated : kSuccess;
}

int RefuseIfCapturing(void* handle) {
  Stream* stream = Capturing(handle);
  if (!stream) return kSuccess;
  stream->spoiled = true;
  return kCaptureUnsupported;
}

}  // namespace sim

using namespace sim;

SIM_API cuStreamCreate(Stream** stream, unsigned) {
  SIM_ENTER(kContext);
  *stream = new Stream;
  return kSuccess;
}

SIM_API cuStreamDestroy_v2(Stream* stream) {
  SIM_ENTER(kContext);
  delete stream;
  return kSuccess;
}

SIM_API cuStreamSynchronize(Stream* stream) {
  SIM_ENTER(kContext);
  return RefuseIfCapturing(stream);
}

SIM_API cuStreamBeginCapture_v2(Stream* stream, int) {
  SIM_ENTER(kContext);
  if (!stream || stream->capture) return kCaptureUnsupported;
  *stream = {std::make_unique<Graph>(), false};
  return kSuccess;
}

SIM_API cuStreamEndCapture(Stream* stream, Graph** graph) {
  SIM_ENTER(kContext);
  if (!Capturing(stream)) return kInvalidValue;
  std::unique_ptr<Graph> captured = std::move(stream->capture);
  *graph = stream->spoiled ? nullptr : captured.release();
  return *graph ? kSuccess : kCaptureInvalidated;
}

SIM_API cuGraphInstantiate(Graph** executable, const Graph* graph, void**, char*, size_t) {
  SIM_ENTER(kContext);
  *executable = new Graph(*graph);
  return kSuccess;
}

SIM_API cuGraphLaunch(const Graph* executable, Stream* stream) {
  SIM_ENTER(kContext);
  if (int refusal = RefuseIfCapturing(stream)) return refusal;
  for (auto& work : *executable)
    if (int status = work()) return status;
  return kSuccess;
}

SIM_API cuGraphDestroy(Graph* graph) {
  SIM_ENTER(kInit);
  delete graph;
  return kSuccess;
}

SIM_API cuGraphExecDestroy(Graph* executable) {
  SIM_ENTER(kInit);
  delete executable;
  return kSuccess;
}

SIM_API cuEventCreate(char** event, unsigned) {
  SIM_ENTER(kContext);
  *event = new char;
  return kSuccess;
}

SIM_API cuEventRecord(char* event, Stream*) {
  SIM_ENTER(kContext);
  return event ? kSuccess : kInvalidHandle;
}

SIM_API cuEventSynchronize(char* event) {
  SIM_ENTER(kContext);
  return event ? kSuccess : kInvalidHandle;
}

// No time passes on this GPU: the CPU's would be mistaken for a measurement.
SIM_API cuEventElapsedTime(float* milliseconds, char*, char*) {
  SIM_ENTER(kContext);
  *milliseconds = 0;
  return kSuccess;
}

SIM_API cuEventDestroy_v2(char* event) {
  SIM_ENTER(kContext);
  delete event;
  return kSuccess;
}
