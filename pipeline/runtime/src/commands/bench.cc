#include "commands/commands.h"
#include "commands/inputs.h"
#include "commands/memory.h"
#include "commands/timing.h"

namespace jetship {

void bench(const std::string& release, const Options& options, JsonObject& report) {
  size_t runs = options.number("--runs", 200, 1, 1e7);
  double warmup = options.number("--warmup", -1, 0, 1e7);
  die_first_when_memory_runs_out();
  Model model(Manifest::read(release), options.threads());
  Inputs sample = Inputs::from_sample(model.manifest, 0);
  std::vector<const void*> inputs = sample.pointers();
  require_memory(model);
  report.Set("latency_ms", nullptr);
  report.Set("latency_without_copies_ms", nullptr);
  report.Set("load_ms", nullptr);
  double load_ms = time_ms([&] { model.load(); });
  auto with_copies = [&] { model.run(inputs); };
  with_copies();
  report.Set("mode", model.mode());
  report.Set("threads", model.device.threads());
  report.Set("runs", int64_t(is_simulated() ? 0 : runs));
  if (is_simulated()) return;
  // By default, long enough for the clocks to rise.
  warmup < 0 ? time_repeatedly(with_copies, 3, SIZE_MAX, 300)
             : time_repeatedly(with_copies, warmup, warmup, 0);
  report.Set("load_ms", load_ms);
  report.Set("latency_ms", percentiles(time_repeatedly(with_copies, runs, runs, 0)));
  report.Set("latency_without_copies_ms",
             percentiles(time_repeatedly([&] { model.run_in_place(); }, runs, runs, 0)));
}

}  // namespace jetship
