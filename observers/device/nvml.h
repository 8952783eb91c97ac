// Reads the state of NVIDIA's devices from their management library, which
// makes no context. What it does not say stays 0, as all does where it does not
// load.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace recscope::observers {

/// Of all the job's devices. See recording::Series.
struct DeviceState {
  uint64_t use_percent = 0;
  uint64_t memory_bytes = 0;
  uint64_t clock_mhz = 0;
  uint64_t throttle_reasons = 0;
  double throttled_share = 0; // Of the full clock, what those reasons take.
  std::vector<uint64_t> uses; // The percentage of each device.
};

/// It may take seconds.
DeviceState readNvml(std::span<const std::string> bus_ids);

} // namespace recscope::observers
