// A release, loaded and ready to run.
#pragma once

#include "cuda/graph.h"
#include "model/device.h"
#include "model/program.h"

namespace jetship {

class Model {
 public:
  // Opens the device and nothing more, so that a caller can look at it before load().
  Model(Manifest manifest, int threads);
  ~Model();
  void load();

  // Each input holds as many bytes as the manifest says.
  const std::vector<Array>& run(const std::vector<const void*>& inputs);
  // Runs on the inputs of the last run, and copies nothing in or out.
  void run_in_place();

  // "graph", "replay" or "interpreter"
  const char* mode() const;
  Program& program() { return loaded_->program; }
  const Recording* recording() const { return loaded_->recording ? &*loaded_->recording : nullptr; }

  const Manifest manifest;
  Device device;

 private:
  struct Loaded {
    Program program;
    std::vector<ffi::Tensor> inputs;
    std::optional<Recording> recording;
    std::unique_ptr<Graph> graph;
  };

  ffi::Tensor load_weight(const TensorSpec& weight);
  void capture_graph();
  ffi::Any enqueue();
  void read_output(const ffi::Any& value, Array& output);

  std::optional<Loaded> loaded_;
  std::vector<Array> outputs_;
};

}  // namespace jetship
