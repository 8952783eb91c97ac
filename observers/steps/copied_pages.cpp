#include "observers/steps/copied_pages.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>

#include "observers/steps/gauges.h"
#include "recording/format/posix.h"

namespace recscope::observers {

std::optional<std::string> CopiedPages::read(uint64_t now_ns) {
  constexpr uint64_t kShortestPauseNs = 200'000'000;
  constexpr uint64_t kPauseForEachNs = 200;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  if (now_ns < due_ns_ && usage.ru_minflt < due_faults_) {
    return std::nullopt;
  }
  due_faults_ = std::max(due_faults_, 2 * usage.ru_minflt);
  const uint64_t start_ns = cpuNsOf(recording::threadId());
  std::map<std::string, uint64_t> kib;
  std::ifstream lines("/proc/self/smaps_rollup");
  for (std::string name;
       lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n') >>
       name;) {
    lines >> kib[name];
  }
  const uint64_t cost_ns = cpuNsOf(recording::threadId()) - start_ns;
  due_ns_ = now_ns + std::max(kShortestPauseNs, kPauseForEachNs * cost_ns);
  const uint64_t all_bytes = 1024 * kib["Anonymous:"];
  const uint64_t own_bytes = std::min(1024 * kib["Private_Dirty:"], all_bytes);
  most_shared_bytes_ = std::max(most_shared_bytes_, all_bytes - own_bytes);
  return R"({"own_bytes":)" + std::to_string(own_bytes) +
      R"(,"copied_bytes":)" +
      std::to_string(most_shared_bytes_ - (all_bytes - own_bytes)) + "}";
}

} // namespace recscope::observers
