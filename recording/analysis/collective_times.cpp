#include "recording/analysis/collective_times.h"

#include "recording/format/names.h"

namespace recscope::recording {
namespace {

// Sends and receives count too, since a pipeline waits in those.
// Process groups label their work "gloo:all_reduce". With NCCL that label
// covers only the launch, and the wait is in the kernel.
bool isCollective(const Path& path) {
  const std::string_view name = path.name;
  return isKernel(path.kind)
      ? isCollectiveKernel(name)
      : name.starts_with("gloo:") || name.starts_with("mpi:");
}

} // namespace

std::map<int32_t, uint64_t> collectiveTimes(const Run& run) {
  std::map<int32_t, uint64_t> times;
  for (const Process& process : run.processes()) {
    for (const Path& path : process.contents.paths) {
      if (process.role == Role::Rank && isCollective(path) &&
          path.totals.count != 0) {
        times[process.identity().rank] += path.totals.total_ns;
      }
    }
  }
  return times;
}

} // namespace recscope::recording
