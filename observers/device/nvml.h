// Reads the state of NVIDIA's devices from NVML, which creates no CUDA context.
// A figure that NVML does not provide stays 0, and all do if the library does
// not load.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace recscope::observers {

/// The combined state of all the job's devices. See recording::Series.
struct DeviceState {
  uint64_t use_percent = 0;
  uint64_t memory_bytes = 0;
  uint64_t clock_mhz = 0;
  uint64_t throttle_reasons = 0;
  // The share of the full clock rate that is lost to throttling.
  double throttled_share = 0;
  std::vector<uint64_t> uses; // The utilization of each device, in percent.
};

/// Reads the devices with the PCI addresses `bus_ids`. It may take seconds.
DeviceState readNvml(std::span<const std::string> bus_ids);

} // namespace recscope::observers
