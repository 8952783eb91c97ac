#include "recording/analysis/kernel_times.h"

#include "recording/format/marks.h"

namespace recscope::recording {
namespace {

Phase phaseOfKernel(const std::vector<Path>& paths, const Path& kernel) {
  if (kernel.kind == PathKind::BackwardKernel) {
    return Phase::Backward;
  }
  for (auto id = kernel.parent; id != kRootPath; id = paths[id].parent) {
    const Mark mark = markOf(paths[id].name, std::nullopt);
    if (mark == Mark::Data) {
      return Phase::Data;
    }
    if (mark == Mark::Optimizer || mark == Mark::OptimizerStep) {
      return Phase::Optimizer;
    }
  }
  return Phase::Forward;
}

} // namespace

KernelTimes kernelTimes(const Contents& contents) {
  const auto& paths = contents.paths;
  KernelTimes times;
  for (const Path& path : paths) {
    if (isKernel(path.kind) && paths[path.parent].name != "(communication)") {
      times.count += path.totals.count;
      times.phases[phaseOfKernel(paths, path)] += path.totals.total_ns;
    }
  }
  return times;
}

} // namespace recscope::recording
