#include <unistd.h>

#include <cmath>

#include "commands/commands.h"
#include "commands/deadline.h"
#include "commands/inputs.h"
#include "commands/memory.h"
#include "commands/timing.h"
#include "core/npy.h"

namespace jetship {
namespace {

// The driver keeps compiled PTX in ~/.nv, where the application and later releases find it too.
void keep_compiled_ptx(const std::string& release) {
  unsetenv("CUDA_CACHE_DISABLE");
  const char* home = std::getenv("HOME");
  if (home && access(home, W_OK) == 0) return;
  setenv("CUDA_CACHE_PATH", (release + "/../../cuda-cache").c_str(), /*overwrite=*/0);
}

Deadline time_limit(const JsonObject& report, double seconds, const char* doing) {
  Failure failure("smoke-timeout", text(doing, " took more than ", seconds, " s"));
  return Deadline(seconds, report_line(report, &failure));
}

void check_samples(Model& model, JsonObject& report) {
  const Manifest& manifest = model.manifest;
  double largest = 0;
  for (size_t sample = 0; sample < manifest.samples.size(); ++sample) {
    const std::vector<Array>& outputs = model.run(Inputs::from_sample(manifest, sample).pointers());
    std::string problems;
    for (size_t i = 0; i < outputs.size(); ++i) {
      Array reference = read_npy(manifest.path(manifest.samples[sample].expected[i]), "bad-release");
      Comparison comparison = compare(outputs[i], reference, manifest.tolerance);
      if (std::isfinite(comparison.max_abs_error)) largest = std::max(largest, comparison.max_abs_error);
      if (comparison.problem.empty()) continue;
      problems +=
          text(problems.empty() ? "" : "; ", "output '", manifest.outputs[i].name, "' ", comparison.problem);
    }
    report.Set("max_abs_error", largest);
    if (!problems.empty()) fail("wrong-output", "on sample ", sample, ", ", problems);
  }
}

}  // namespace

void smoke(const std::string& release, const Options& options, JsonObject& report) {
  report.Set("max_abs_error", nullptr);
  report.Set("latency_ms", nullptr);
  double load_seconds = options.number("--load-timeout", 900, 0.001, 86400);
  double run_seconds = options.number("--timeout", is_simulated() ? 3600 : 300, 0.001, 86400);
  die_first_when_memory_runs_out();
  Manifest manifest = Manifest::read(release);
  Inputs first = Inputs::from_sample(manifest, 0);
  if (manifest.uses_gpu) keep_compiled_ptx(manifest.folder);
  std::optional<Model> model;
  {
    Deadline deadline =
        time_limit(report, load_seconds,
                   manifest.uses_gpu ? "loading the model and compiling its PTX" : "loading the model");
    model.emplace(manifest, options.threads());
    require_memory(*model);
    model->load();
  }
  Deadline deadline = time_limit(report, run_seconds, "running the smoke samples");
  check_samples(*model, report);
  report.Set("mode", model->mode());
  if (is_simulated()) return;
  std::vector<const void*> inputs = first.pointers();
  report.Set("latency_ms", percentiles(time_repeatedly([&] { model->run(inputs); }, 1, 100, 200)));
}

}  // namespace jetship
