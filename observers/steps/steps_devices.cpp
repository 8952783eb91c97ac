// What Steps knows of the job's accelerators.

#include "observers/steps/steps.h"

namespace recscope::observers {

void Steps::useDevice(const Device& device) {
  const std::scoped_lock lock(lock_);
  recording::publish(writer_.store().file().pulse.uses_device, 1);
  recording::Accelerators& known = life_.accelerators;
  if (devices_.empty()) {
    known = device.facts;
  }
  known.uses_tf32 = device.facts.uses_tf32;
  known.reserved_bytes =
      std::max(known.reserved_bytes, device.facts.reserved_bytes);
  if (std::ranges::count(devices_, device.device) != 0) {
    return;
  }
  devices_.push_back(device.device);
  recording::publish(known.count, devices_.size());
  if (!device.bus_id.empty()) {
    bus_ids_.emplace_back(device.bus_id);
    device_use_.addDevice(device.device.str());
  }
  if (device.is_timed) {
    device_.use(device.device);
  }
}

std::vector<std::string> Steps::busIds() {
  const std::scoped_lock lock(lock_);
  return bus_ids_;
}

std::optional<Steps::ProbeRequest> Steps::probeIfDue(
    uint64_t ns,
    uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  if (device_.streams().empty()) {
    return std::nullopt;
  }
  uint64_t progress_ns = 0;
  for (const auto* tallies : {&threads_, &scopes_}) {
    for (const Tally* tally : *tallies) {
      progress_ns = std::max(progress_ns, tally->log.progressNs());
    }
  }
  ns = output_.idle_estimator.weighProbe(
      ns, now_ns - std::min(progress_ns, now_ns));
  return ns != 0 ? std::optional(ProbeRequest{device_.streams(), ns})
                 : std::nullopt;
}

void Steps::addProbe(const Target& target, bool are_devices_idle, uint64_t ns) {
  const std::scoped_lock lock(lock_);
  if (Tally& tally = *target.tally; tally.thread.tid == target.thread.tid) {
    tally.addProbe(are_devices_idle ? Probe::Idle : Probe::Busy, ns);
  }
}

} // namespace recscope::observers
