#include "observers/device/nvml.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>

namespace recscope::observers {
namespace {

constexpr int kClockOfTheCores = 1; // NVML_CLOCK_SM
// NVML's bits for the power cap, and for the four slowdowns that heat or the
// power supply cause.
constexpr uint64_t kThrottling = 0x04U | 0x08U | 0x20U | 0x40U | 0x80U;

// Calls NVML's function `name`. Returns whether it exists and has succeeded.
template <typename... Arguments>
bool callNvml(const char* name, Arguments... arguments) {
  // NVML is never shut down, since the job may use it too.
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  const auto function = reinterpret_cast<int (*)(Arguments...)>(
      library != nullptr ? dlsym(library, name) : nullptr);
  return function != nullptr && function(arguments...) == 0;
}

DeviceState stateOf(void* device) {
  // The utilization of the cores and of the memory bus.
  std::array<unsigned, 2> use{};
  std::array<uint64_t, 3> memory{}; // Total, free and used bytes.
  unsigned clock = 0;
  unsigned full_clock = 0;
  uint64_t reasons = 0;
  callNvml("nvmlDeviceGetUtilizationRates", device, use.data());
  callNvml("nvmlDeviceGetMemoryInfo", device, memory.data());
  callNvml("nvmlDeviceGetClockInfo", device, kClockOfTheCores, &clock);
  callNvml("nvmlDeviceGetMaxClockInfo", device, kClockOfTheCores, &full_clock);
  // Older drivers have only the second name, which is deprecated.
  if (!callNvml("nvmlDeviceGetCurrentClocksEventReasons", device, &reasons)) {
    callNvml("nvmlDeviceGetCurrentClocksThrottleReasons", device, &reasons);
  }
  reasons &= kThrottling;
  const bool is_slowed = reasons != 0 && clock != 0 && clock < full_clock;
  return {
      use[0],
      memory[2],
      clock,
      reasons,
      is_slowed ? 1 - (static_cast<double>(clock) / full_clock) : 0};
}

} // namespace

DeviceState readNvml(std::span<const std::string> bus_ids) {
  static const bool has_started = callNvml("nvmlInit_v2");
  DeviceState all;
  for (const std::string& id : bus_ids) {
    void* device = nullptr;
    if (!has_started ||
        !callNvml("nvmlDeviceGetHandleByPciBusId_v2", id.c_str(), &device)) {
      continue;
    }
    const DeviceState one = stateOf(device);
    if (all.uses.empty() || one.throttled_share > all.throttled_share) {
      all.clock_mhz = one.clock_mhz;
      all.throttle_reasons = one.throttle_reasons;
      all.throttled_share = one.throttled_share;
    }
    all.uses.push_back(one.use_percent);
    all.use_percent += one.use_percent;
    all.memory_bytes = std::max(all.memory_bytes, one.memory_bytes);
  }
  all.use_percent /= std::max<uint64_t>(all.uses.size(), 1);
  return all;
}

} // namespace recscope::observers
