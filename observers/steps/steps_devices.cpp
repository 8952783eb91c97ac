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
  ns = output_.idleness.weighProbe(ns, now_ns - std::min(progress_ns, now_ns));
  return ns != 0 ? std::optional(ProbeRequest{device_.streams(), ns})
                 : std::nullopt;
}

void Steps::addProbe(
    const Target& target,
    const AreIdle& are_idle,
    uint64_t ns) {
  const std::scoped_lock lock(lock_);
  Tally& tally = *target.tally;
  if (tally.thread.tid != target.thread.tid) {
    return;
  }
  const bool are_all_idle = std::ranges::all_of(are_idle, std::identity());
  tally.addProbe(are_all_idle ? Probe::Idle : Probe::Busy, ns);
  const bool is_in_a_step =
      (has_step_scope_ ? !target.may_idle : tally.takes_part) &&
      !(mayIdle() && tally.sighting && tally.sighting->is_idle);
  if (are_idle.size() > 1 && is_in_a_step &&
      output_.numSteps() >= recording::kWarmUpSteps) {
    probed_ns_.resize(std::max(probed_ns_.size(), are_idle.size()));
    for (size_t i = 0; i < are_idle.size(); ++i) {
      probed_ns_[i].first += ns;
      probed_ns_[i].second += are_idle[i] ? ns : 0;
    }
    noteIdleShares();
  }
}

void Steps::noteIdleShares() {
  const Streams streams = device_.streams();
  std::string rows;
  for (size_t i = 0; i < std::min(streams.size(), probed_ns_.size()); ++i) {
    const auto [all_ns, idle_ns] = probed_ns_[i];
    rows += (i == 0 ? "[\"" : ",[\"") + streams[i].device().str() + "\"," +
        std::to_string(all_ns) + "," + std::to_string(idle_ns) + "]";
  }
  if (!rows.empty()) {
    recording::writeNote(
        writer_.store(), "probes", "{\"devices\":[" + rows + "]}");
  }
}

} // namespace recscope::observers
