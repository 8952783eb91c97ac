// The recording functions of <recscope/recscope.h>.

#include "observers/recorder/public.h"

#include <c10/util/Exception.h>

#include "observers/recorder/recorder.h"
#include "recording/publish/run_files.h"

namespace recscope {

Recording::Recording(
    const std::filesystem::path& directory,
    const RecordingOptions& options)
    : run_(observers::startRecorder(directory, options).destination.run) {}

void Recording::stop() noexcept {
  if (run_ != 0) {
    observers::stopRecorder(std::exchange(run_, 0));
  }
}

recording::Run observers::readAndWarn(const std::filesystem::path& directory) {
  recording::publishLeftoversIn(directory);
  recording::Run run(directory);
  for (const std::string& problem : run.problems()) {
    TORCH_WARN("recscope: ", problem);
  }
  return run;
}

std::vector<PathStats> loadStats(const std::filesystem::path& directory) {
  const recording::Run run = observers::readAndWarn(directory);
  std::vector<PathStats> stats;
  for (const auto& row : run.tree().stats()) {
    const auto path = run.tree().pathOf(row.node);
    stats.push_back(
        {.path = {path.begin(), path.end()},
         .count = row.number("count").value_or(0),
         .total_ns = row.number("total_ns").value_or(0),
         .self_ns = row.number("self_ns").value_or(0),
         .min_ns = row.number("min_ns"),
         .max_ns = row.number("max_ns"),
         .p50_ns = row.number("p50_ns"),
         .p90_ns = row.number("p90_ns"),
         .p99_ns = row.number("p99_ns"),
         .backward_ns = row.number("backward_ns"),
         .gpu_ns = row.number("gpu_ns"),
         .gpu_backward_ns = row.number("gpu_backward_ns"),
         .rerun_ns = row.number("rerun_ns"),
         .allocated_bytes = row.number("allocated_bytes"),
         .live_bytes = row.number("live_bytes"),
         .peak_bytes = row.number("peak_bytes")});
  }
  return stats;
}

} // namespace recscope
