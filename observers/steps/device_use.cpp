#include "observers/steps/device_use.h"

#include <algorithm>
#include <utility>

#include "recording/format/steps.h"

namespace recscope::observers {

void DeviceUse::addDevice(std::string name) {
  devices_.push_back({std::move(name)});
}

std::optional<std::string> DeviceUse::add(
    std::span<const uint64_t> percents,
    uint64_t num_steps,
    uint64_t now_ns) {
  // A reading of NVML's covers at most this much of the past.
  constexpr uint64_t kAgeOfAReadingNs = 1'000'000'000;
  const bool has_stepped = std::exchange(num_steps_, num_steps) != num_steps;
  if (num_steps < recording::kWarmUpSteps || percents.size() < 2 ||
      percents.size() != devices_.size()) {
    counted_until_ns_ = now_ns + kAgeOfAReadingNs;
  }
  if (now_ns <= counted_until_ns_) {
    return std::nullopt;
  }
  const uint64_t ns = now_ns - std::exchange(counted_until_ns_, now_ns);
  std::string rows;
  for (size_t i = 0; i < devices_.size(); ++i) {
    Sums& sums = devices_[i];
    sums.ns += ns;
    sums.busy_ns += ns * std::min<uint64_t>(percents[i], 100) / 100;
    rows += (i == 0 ? "[\"" : ",[\"") + sums.name + "\"," +
        std::to_string(sums.ns) + "," + std::to_string(sums.busy_ns) + "]";
  }
  return has_stepped ? std::optional("{\"devices\":[" + rows + "]}")
                     : std::nullopt;
}

} // namespace recscope::observers
