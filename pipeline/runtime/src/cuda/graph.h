// Launches that are recorded once and replayed with one call.
#pragma once

#include <memory>

#include "cuda/gpu.h"

namespace jetship {

class Graph {
 public:
  // Records what `enqueue` puts on the stream. Null if the driver cannot, or JETSHIP_GRAPH is 0.
  static std::unique_ptr<Graph> capture(Gpu& gpu, const std::function<void()>& enqueue);
  ~Graph();

  // False if the driver turns out not to support graphs; nothing has run then.
  bool launch();

 private:
  Graph(Gpu& gpu, CuHandle executable) : gpu_(gpu), executable_(executable) {}

  Gpu& gpu_;
  CuHandle executable_;
};

}  // namespace jetship
