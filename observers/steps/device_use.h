// Adds up NVML's readings of each device's utilization, in a process that has
// several devices. Probes of the queues cannot tell which device is busy, since
// a stream that waits for another device also has work in its queue.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace recscope::observers {

/// The sums cover the time from soon after the warm-up to the end of the latest
/// step.
class DeviceUse {
 public:
  void addDevice(std::string name);

  /// Call it at each heartbeat, with the latest reading of each device. Returns
  /// the note to write, if a step has ended since the last call.
  std::optional<std::string>
  add(std::span<const uint64_t> percents, uint64_t num_steps, uint64_t now_ns);

 private:
  struct Sums {
    std::string name;
    uint64_t ns = 0;
    uint64_t busy_ns = 0;
  };

  std::vector<Sums> devices_;
  uint64_t num_steps_ = 0;
  uint64_t counted_until_ns_ = 0;
};

} // namespace recscope::observers
