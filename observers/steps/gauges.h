#pragma once

#include <string>

#include "observers/device/callers.h"
#include "observers/steps/cgroup.h"
#include "observers/steps/limits.h"
#include "observers/steps/usage.h"

namespace recscope::observers {

/// What the heartbeat has measured. The times only ever grow.
struct Gauges {
  recording::Pressure pressure{};
  Usage usage{};
  DeviceState device;
  uint64_t peak_rss_bytes = 0; // So far, also between two beats.
};

/// The CPU time of a thread of this process, or of all of them for 0. It is
/// safe even if the thread has exited.
uint64_t cpuNsOf(uint32_t tid);

/// Reads what the system says of this process. What it does not say stays 0.
class GaugeReader {
 public:
  /// `root` stands for "/".
  explicit GaugeReader(std::filesystem::path root = "/");

  /// Adds to `gauges` what has been used since the last call. `tid` is the
  /// thread whose waits for a CPU count, or 0.
  void read(uint32_t tid, Gauges& gauges);

  /// How many cores the process may use, by its affinity and its cgroups'
  /// quotas.
  double numCores() const;

  /// The same as read, for the devices at those places on the bus.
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
  uint64_t queued_ns_ = 0; // Of that thread.
  uint64_t throttled_ns_ = 0;
  uint64_t most_resident_bytes_ = 0; // Ever, with the pages of files.
  uint64_t peak_rss_bytes_ = 0;
  std::future<DeviceState> devices_; // While NVML is being asked.
  uint64_t devices_due_ns_ = 0;
  uint64_t latest_ns_ = 0; // Of readDevices.
};

} // namespace recscope::observers
