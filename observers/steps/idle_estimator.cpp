#include "observers/steps/idle_estimator.h"

#include <cmath>

namespace recscope::observers {
namespace {

constexpr uint64_t kProbesInAStep = 3;
// A phase that outlasts several steps gets about this many probes each time
// that its length doubles.
constexpr uint64_t kProbesInALongPhase = 16;
constexpr uint64_t kRecentProbes = 400;

} // namespace

uint64_t IdleEstimator::usualStepNs() const {
  auto sorted = steps_ns_;
  std::ranges::sort(sorted);
  return sorted[1];
}

void IdleEstimator::noteStep(uint64_t ns) {
  steps_ns_ = {steps_ns_[1], steps_ns_[2], ns};
}

uint64_t IdleEstimator::weighProbe(uint64_t ns, uint64_t age_ns) {
  is_known_ = true;
  const uint64_t period_ns = std::max(
      {ns, usualStepNs() / kProbesInAStep, age_ns / kProbesInALongPhase});
  if (std::uniform_int_distribution<uint64_t>(0, period_ns)(random_) > ns) {
    return 0;
  }
  ++num_probes_;
  return period_ns;
}

std::optional<uint64_t> IdleEstimator::wantedPauseNs() const {
  constexpr uint64_t kShortestNs = 1'500'000;
  return is_known_ && usualStepNs() != 0 && num_probes_ < kRecentProbes
      ? std::optional(std::max(usualStepNs() / kProbesInAStep, kShortestNs))
      : std::nullopt;
}

double IdleEstimator::Sums::idleShareOfExposed() const {
  return probed_ns > 0 && exposed_ns > 0
      ? std::min(idle_ns / probed_ns * host_ns / exposed_ns, 1.0)
      : 1;
}

recording::PhaseTimes IdleEstimator::estimate(
    const recording::PhaseTimes& host,
    const DeviceTimes& device,
    const Probes& probes,
    bool is_warm_up) {
  constexpr uint64_t kShortestLongPhaseNs = 100'000'000;
  const uint64_t long_ns = std::max(kShortestLongPhaseNs, 3 * usualStepNs());
  const double kept =
      std::exp(-static_cast<double>(probes.count) / kRecentProbes);
  recording::PhaseTimes idle{};
  for (size_t i = 0; i < recent_.size(); ++i) {
    Sums sums{
        static_cast<double>(probes.all.ns[i]),
        static_cast<double>(probes.idle.ns[i]),
        static_cast<double>(host.ns[i]),
        static_cast<double>(device.exposed.ns[i])};
    const double exposed_ns = sums.exposed_ns;
    // A stalled phase has enough probes of its own and is unlike the other
    // steps, so it stays out of the recent sums. So does the warm-up.
    if (!is_warm_up && (host.ns[i] < long_ns || probes.all.ns[i] == 0)) {
      const Sums& before = recent_[i];
      sums = recent_[i] = {
          (kept * before.probed_ns) + sums.probed_ns,
          (kept * before.idle_ns) + sums.idle_ns,
          (kept * before.host_ns) + sums.host_ns,
          (kept * before.exposed_ns) + sums.exposed_ns};
    }
    idle.ns[i] = std::min(
        static_cast<uint64_t>(sums.idleShareOfExposed() * exposed_ns),
        device.phases.ns[i]);
  }
  return idle;
}

} // namespace recscope::observers
