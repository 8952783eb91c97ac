#pragma once

#include <string>

#include "observers/device/query_threads.h"
#include "observers/steps/cgroup.h"
#include "observers/steps/limits.h"
#include "observers/steps/usage.h"

namespace recscope::observers {

/// What the heartbeat has measured. The times only ever grow.
struct Gauges {
  recording::Pressure pressure{};
  Usage usage{};
  DeviceState device;
  // The peak so far, which includes peaks between two heartbeats.
  uint64_t peak_rss_bytes = 0;
};

/// The CPU time of a thread of this process, or of all of them for 0. It is
/// safe even if the thread has exited.
uint64_t cpuNsOf(uint32_t tid);

/// Reads this process's use of resources from the system. A figure that the
/// system does not provide stays 0.
class GaugeReader {
 public:
  /// `root` is the directory to read in place of "/".
  explicit GaugeReader(std::filesystem::path root = "/");

  /// Adds to `gauges` what has been used since the last call. `tid` is the
  /// thread whose waits for a CPU are measured, or 0.
  void read(uint32_t tid, Gauges& gauges);

  /// How many cores the process may use, by its affinity and its cgroups'
  /// quotas.
  double numCores() const;

  /// Like read, but for the devices with the PCI addresses `bus_ids`.
  void readDevices(
      const std::vector<std::string>& bus_ids,
      uint64_t now_ns,
      Gauges& gauges);

 private:
  uint64_t queuedNs(uint32_t tid) const;
  uint64_t throttledNs() const;

  std::filesystem::path root_;
  LimitReader limits_;
  std::optional<Cgroup> cgroup_;
  uint32_t tid_ = 0;
  uint64_t queued_ns_ = 0; // How long the thread tid_ has waited for a CPU.
  uint64_t throttled_ns_ = 0;
  // The kernel's peak RSS, which includes the pages of mapped files.
  uint64_t most_resident_bytes_ = 0;
  uint64_t peak_rss_bytes_ = 0;
  // Valid while an answer from NVML is awaited.
  std::future<DeviceState> devices_;
  uint64_t devices_due_ns_ = 0;
  uint64_t latest_ns_ = 0; // When readDevices was last called.
};

} // namespace recscope::observers
