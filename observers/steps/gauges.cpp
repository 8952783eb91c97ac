#include "observers/steps/gauges.h"

#include <sched.h>
#include <sys/resource.h>

#include <ctime>
#include <fstream>

namespace recscope::observers {

uint64_t cpuNsOf(uint32_t tid) {
  constexpr uint32_t kThreadSchedulerClock = 6;
  timespec time{};
  clock_gettime(
      tid == 0 ? CLOCK_PROCESS_CPUTIME_ID
               : static_cast<clockid_t>((~tid << 3U) | kThreadSchedulerClock),
      &time);
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

GaugeReader::GaugeReader(std::filesystem::path root)
    : root_(std::move(root)),
      limits_(root_),
      cgroup_(Cgroup::find(root_, "cpu")) {
  throttled_ns_ = throttledNs();
}

double GaugeReader::numCores() const {
  cpu_set_t allowed;
  double cores = sched_getaffinity(getpid(), sizeof(allowed), &allowed) == 0
      ? CPU_COUNT(&allowed)
      : static_cast<double>(sysconf(_SC_NPROCESSORS_ONLN));
  for (auto at = cgroup_ ? cgroup_->directory : "";
       cgroup_ && at.native().size() >= cgroup_->mount.native().size();
       at = at.parent_path()) {
    // The quota stays 0 if the file says "max". Version 1 gives -1 for no
    // quota.
    double quota = 0;
    double period = 0;
    if (cgroup_->is_version_1) {
      std::ifstream(at / "cpu.cfs_quota_us") >> quota;
      std::ifstream(at / "cpu.cfs_period_us") >> period;
    } else {
      std::ifstream(at / "cpu.max") >> quota >> period;
    }
    cores = quota > 0 && period > 0 ? std::min(cores, quota / period) : cores;
    if (!at.has_relative_path()) {
      break;
    }
  }
  return cores;
}

uint64_t GaugeReader::queuedNs(uint32_t tid) const {
  uint64_t running_ns = 0;
  uint64_t queued_ns = 0;
  std::ifstream(root_ / "proc/self/task" / std::to_string(tid) / "schedstat") >>
      running_ns >> queued_ns;
  return queued_ns;
}

uint64_t GaugeReader::throttledNs() const {
  std::ifstream lines(cgroup_ ? cgroup_->directory / "cpu.stat" : "");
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
  // The RSS leaves out the pages of mapped files, such as the recording's own.
  uint64_t size = 0;
  uint64_t resident = 0;
  uint64_t of_files = 0;
  if (std::ifstream(root_ / "proc/self/statm") >> size >> resident >>
      of_files) {
    gauges.pressure.rss_bytes = (resident - of_files) * getpagesize();
  }
  // The kernel's peak may at first be that of the program which started this
  // process, so it counts only once it has been seen to rise.
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const uint64_t most_bytes = 1024 * usage.ru_maxrss;
  const uint64_t before = std::exchange(most_resident_bytes_, most_bytes);
  if (before != 0 && most_bytes > before) {
    peak_rss_bytes_ = std::max(
        peak_rss_bytes_,
        most_bytes - std::min(of_files * getpagesize(), most_bytes));
  }
  gauges.peak_rss_bytes = peak_rss_bytes_;
  limits_.read(size * getpagesize(), gauges.pressure);
  gauges.usage.cpu_ns = cpuNsOf(0);
  gauges.usage.throttled_ns += gain(throttled_ns_, throttledNs());
  if (std::exchange(tid_, tid) == tid) {
    gauges.usage.queued_ns += gain(queued_ns_, queuedNs(tid));
  } else {
    queued_ns_ = queuedNs(tid);
  }
}

void GaugeReader::readDevices(
    const std::vector<std::string>& bus_ids,
    uint64_t now_ns,
    Gauges& gauges) {
  // NVML updates its readings about this often.
  constexpr uint64_t kPeriodNs = 500'000'000;
  if (const uint64_t before_ns = std::exchange(latest_ns_, now_ns)) {
    gauges.usage.device_throttled_ns += static_cast<uint64_t>(
        gauges.device.throttled_share *
        static_cast<double>(now_ns - before_ns));
  }
  if (devices_.valid() &&
      devices_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    gauges.device = devices_.get();
  }
  if (!devices_.valid() && !bus_ids.empty() && now_ns >= devices_due_ns_) {
    devices_ = askNvml(bus_ids);
    devices_due_ns_ = now_ns + kPeriodNs;
  }
}

} // namespace recscope::observers
