// Estimates for how long the devices idled in a step. Events give only an upper
// bound, since a device may be busy or idle between two of them. So the sampler
// also probes the devices' queues a few times a step, and the probes of the
// recent steps say what share of each phase's bound was idle.
#pragma once

#include <random>

#include "observers/steps/device_clock.h"

namespace recscope::observers {

/// The time that a step's probes stand for, in all and where they found the
/// devices idle.
struct Probes {
  recording::PhaseTimes all{};
  recording::PhaseTimes idle{};
  uint64_t count = 0;
};

/// Not thread-safe.
// NOLINTNEXTLINE(bugprone-random-generator-seed): samples come at random
class IdleEstimator {
 public:
  /// Decides whether to probe at a sample that stands for `ns`, in a phase that
  /// has lasted for `age_ns`. Returns the time that the probe stands for, or 0
  /// for no probe.
  uint64_t weighProbe(uint64_t ns, uint64_t age_ns);

  /// Returns the mean pause between samples that would give each step enough
  /// probes. It returns nothing once there have been enough for an estimate.
  std::optional<uint64_t> wantedPauseNs() const;

  /// Notes that a step which lasted for `ns` has ended on the host.
  void noteStep(uint64_t ns);

  /// Whether the sampler probes at all.
  bool isKnown() const {
    return is_known_;
  }

  /// Returns the devices' idle time in each phase of a step. Call it for the
  /// steps in order. `host` has the times of the step's phases on the host.
  recording::PhaseTimes estimate(
      const recording::PhaseTimes& host,
      const DeviceTimes& device,
      const Probes& probes,
      bool is_warm_up);

 private:
  // Sums over the recent steps, whose weights decay exponentially.
  struct Sums {
    double probed_ns = 0;
    double idle_ns = 0;
    double host_ns = 0;
    double exposed_ns = 0;

    double idleShareOfExposed() const;
  };

  uint64_t usualStepNs() const;

  std::array<Sums, recording::kPhaseNames.size()> recent_;
  std::array<uint64_t, 3> steps_ns_{}; // The durations of the latest steps.
  std::minstd_rand random_;
  uint64_t num_probes_ = 0;
  bool is_known_ = false;
};

} // namespace recscope::observers
