#include "observers/steps/gauges.h"

#include <ctime>
#include <fstream>

namespace recscope::observers {
namespace {

namespace fs = std::filesystem;

// Each line of /proc/self/cgroup is "ID:CONTROLLERS:PATH". A container may have
// its own cgroup mounted as the root.
fs::path findCpuStat(const fs::path& root) {
  fs::path found;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    const size_t first = line.find(':') + 1;
    const size_t second = line.find(':', first);
    const std::string controllers = line.substr(first, second - first);
    const bool is_version_1 =
        ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (second == std::string::npos ||
        (!is_version_1 && (!controllers.empty() || !found.empty()))) {
      continue;
    }
    const fs::path mount = root / "sys/fs/cgroup" / (is_version_1 ? "cpu" : "");
    const fs::path own = fs::path(line.substr(second + 1)).relative_path();
    std::error_code ignored;
    found =
        (fs::exists(mount / own / "cpu.stat", ignored) ? mount / own : mount) /
        "cpu.stat";
  }
  return found;
}

} // namespace

GaugeReader::GaugeReader(fs::path root)
    : root_(std::move(root)),
      cpu_stat_(findCpuStat(root_)),
      throttled_ns_(throttledNs()) {}

uint64_t GaugeReader::queuedNs(uint32_t tid) const {
  uint64_t running_ns = 0;
  uint64_t queued_ns = 0;
  std::ifstream(root_ / "proc/self/task" / std::to_string(tid) / "schedstat") >>
      running_ns >> queued_ns;
  return queued_ns;
}

uint64_t GaugeReader::throttledNs() const {
  std::ifstream lines(cpu_stat_);
  std::string name;
  for (uint64_t value = 0; lines >> name >> value;) {
    if (name == "throttled_usec" || name == "throttled_time") {
      return name == "throttled_usec" ? 1000 * value : value;
    }
  }
  return 0;
}

void GaugeReader::read(uint32_t tid, Gauges& gauges) {
  const auto gain = [](uint64_t& last, uint64_t now) {
    const uint64_t before = std::exchange(last, std::max(last, now));
    return last - before;
  };
  // Without the pages of files, such as the recording's own.
  uint64_t size = 0;
  uint64_t resident = 0;
  uint64_t of_files = 0;
  if (std::ifstream(root_ / "proc/self/statm") >> size >> resident >>
      of_files) {
    gauges.rss_bytes = (resident - of_files) * getpagesize();
  }
  timespec cpu{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
  gauges.usage.cpu_ns = (cpu.tv_sec * 1'000'000'000) + cpu.tv_nsec;
  gauges.usage.throttled_ns += gain(throttled_ns_, throttledNs());
  if (std::exchange(tid_, tid) == tid) {
    gauges.usage.queued_ns += gain(queued_ns_, queuedNs(tid));
  } else {
    queued_ns_ = queuedNs(tid);
  }
}

} // namespace recscope::observers
