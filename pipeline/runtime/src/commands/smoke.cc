#include "commands/commands.h"
#include "commands/deadline.h"
#include "commands/inputs.h"
#include "commands/memory.h"
#include "commands/timing.h"
#include "core/npy.h"
#include "cuda/kept_ptx.h"
#include "model/frames.h"
#include "smoke/judge.h"

namespace jetship {
namespace {

Deadline time_limit(const JsonObject& report, double seconds, const char* doing) {
  Failure failure("smoke-timeout", text(doing, " took more than ", seconds, " s"));
  return Deadline(seconds, report_line(report, &failure));
}

struct Findings {
  double max_abs_error = 0, allowance_used = 0;
  // By size and sample, then in the order of the rules.
  std::map<std::pair<std::pair<size_t, size_t>, size_t>, Verdict> problems;
};

// Judges a sample's outputs or, if the model was loaded with them, its checkpoints.
void check_sample(const Manifest& release, size_t size, size_t sample, const std::vector<Array>& results,
                  const std::vector<GroupRule>& rules, Findings& findings) {
  const Manifest& manifest = release.size(size);
  size_t outputs = manifest.outputs.size();
  bool checkpoints = results.size() > outputs;
  for (size_t number = 0; number < rules.size(); ++number) {
    if ((rules[number].tensors.at(0).index >= outputs) != checkpoints) continue;
    std::vector<Array> references;
    for (const TensorRule& rule : rules[number].tensors) {
      references.push_back(
          read_npy(manifest.path(manifest.samples[sample].expected.at(rule.index)), "bad-release"));
    }
    Verdict verdict = judge(rules[number], sample, results, references);
    if (!checkpoints) findings.max_abs_error = std::max(findings.max_abs_error, verdict.max_abs_error);
    findings.allowance_used = std::max(findings.allowance_used, verdict.allowance_used);
    if (!verdict.problem.empty()) findings.problems[{{size, sample}, number}] = verdict;
  }
}

// As a camera's application calls it: through the model's buffers, with two frames in flight.
void check_in_flight(Frames& frames, const Manifest& manifest, size_t size,
                     const std::vector<GroupRule>& rules, Findings& findings) {
  const size_t samples[] = {0, manifest.size(size).samples.size() - 1};
  for (size_t sample : samples) {
    Inputs inputs = Inputs::from_sample(manifest, sample, size);
    std::vector<jetship_source> sources;
    for (const Array& input : inputs.arrays)
      sources.push_back({input.bytes.data(), input.bytes.size(), 0, nullptr});
    frames.start(sources.data(), false, size);
  }
  for (size_t sample : samples) {
    std::vector<Array> results;
    for (const Output& output : frames.wait()) results.push_back(output.copy());
    check_sample(manifest, size, sample, results, rules, findings);
  }
}

[[noreturn]] void refuse(const Manifest& manifest, const Findings& findings, JsonObject& report) {
  constexpr int kProblemsShown = 2;
  const auto& [first_place, first] = *findings.problems.begin();
  std::string problems;
  int shown = 0;
  for (const auto& [place, verdict] : findings.problems) {
    if (place.first != first_place.first || shown == kProblemsShown) break;
    problems += text(shown++ ? "; " : "", verdict.problem);
  }
  report.Set("cure", first.cure);
  auto [size, sample] = first_place.first;
  std::string where = "at the size " + manifest.describe_shapes(manifest.size(size).input_shapes()) + ", ";
  fail("wrong-output", manifest.size_count() > 1 ? where : "", "on sample ", sample, ", ", problems);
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
  std::vector<std::vector<GroupRule>> rules;
  bool has_checkpoints = false;
  for (size_t size = 0; size < manifest.size_count(); ++size) {
    if (manifest.size(size).samples.empty())
      fail("bad-release", "a size of the release has no smoke samples");
    rules.push_back(read_rules(manifest.path(manifest.size(size).rules)));
    has_checkpoints |= !manifest.size(size).checkpoints.empty();
  }
  PtxOnTrial ptx;
  std::optional<Model> model;
  Findings findings;
  auto check = [&](const Manifest& loaded) {
    {
      Deadline deadline =
          time_limit(report, load_seconds,
                     manifest.uses_gpu ? "loading the model and compiling its PTX" : "loading the model");
      model.emplace(loaded, options.threads());
      require_memory(*model);
      if (Gpu* gpu = model->device.gpu()) gpu->ptx_on_trial = &ptx;
      model->load();
    }
    Deadline deadline = time_limit(report, run_seconds, "running the smoke samples");
    for (size_t size = 0; size < manifest.size_count(); ++size) {
      for (size_t sample = 0; sample < manifest.size(size).samples.size(); ++sample) {
        const std::vector<Array>& results =
            model->run(Inputs::from_sample(manifest, sample, size).pointers(), size);
        check_sample(manifest, size, sample, results, rules[size], findings);
      }
    }
  };
  if (has_checkpoints) check(manifest.with_checkpoints());
  check(manifest);
  if (manifest.takes_frames) {
    Deadline deadline = time_limit(report, run_seconds, "running two frames in flight");
    Frames frames(*model);
    for (size_t size = 0; size < manifest.size_count(); ++size)
      check_in_flight(frames, manifest, size, rules[size], findings);
  }
  report.Set("max_abs_error", findings.max_abs_error);
  if (!findings.problems.empty()) refuse(manifest, findings, report);
  ptx.keep();
  if (ptx.origin) report.Set("ptx", ptx.origin);
  report.Set("allowance_used", findings.allowance_used);
  report.Set("mode", model->mode());
  if (is_simulated()) return;
  Deadline deadline = time_limit(report, run_seconds, "timing the model");
  std::vector<const void*> inputs = first.pointers();
  report.Set("latency_ms", percentiles(time_repeatedly([&] { model->run(inputs); }, 1, 100, 200)));
}

}  // namespace jetship
