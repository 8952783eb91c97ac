// The recording functions of <recscope/recscope.h>.

#include <c10/util/Exception.h>

#include "observers/recorder.h"
#include "recording/run.h"

namespace recscope {

Recording::Recording(
    const std::filesystem::path& directory,
    const RecordingOptions& options)
    : run_(observers::startRecorder(directory, options).run) {}

void Recording::stop() noexcept {
  if (run_ != 0) {
    observers::stopRecorder(std::exchange(run_, 0));
  }
}

std::vector<PathStats> loadStats(const std::filesystem::path& directory) {
  const recording::Run run(directory, {.detail = recording::Detail::Summary});
  for (const std::string& problem : run.problems()) {
    TORCH_WARN("recscope: ", problem);
  }
  std::vector<PathStats> stats;
  for (const auto& row : run.tree().stats()) {
    const auto path = run.tree().pathOf(row.node);
    stats.push_back(
        {.path = {path.begin(), path.end()},
         .count = row.count,
         .total_ns = row.total_ns,
         .self_ns = row.self_ns,
         .min_ns = row.min_ns,
         .max_ns = row.max_ns,
         .p50_ns = row.p50_ns,
         .p90_ns = row.p90_ns,
         .p99_ns = row.p99_ns,
         .backward_ns = row.backward_ns,
         .gpu_ns = row.gpu_ns,
         .gpu_backward_ns = row.gpu_backward_ns});
  }
  return stats;
}

} // namespace recscope
