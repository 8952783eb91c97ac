// Estimates for how long the devices idled in a step. Events bound that, but a
// device may be busy or idle between two of them. So the sampler also probes
// the devices' queues, a few times a step, and the probes of the recent steps
// say how much of each phase's bound is idleness.
#pragma once

#include <random>

#include "observers/steps/device_clock.h"

namespace recscope::observers {

/// The time that the probes of a step stand for.
struct Probes {
  recording::PhaseTimes all{};
  recording::PhaseTimes idle{};
  uint64_t count = 0;
};

/// For one thread at a time.
// NOLINTNEXTLINE(bugprone-random-generator-seed): samples come at random
class Idleness {
 public:
  /// Returns the time that a probe would stand for, or 0 if none is to be made,
  /// at a sample of `ns` in a phase that has lasted for `age_ns`.
  uint64_t weighProbe(uint64_t ns, uint64_t age_ns);

  /// The mean pause between samples that would give each step its probes, for
  /// as long as those are too few for an estimate. Nothing after that.
  std::optional<uint64_t> wantedPauseNs() const;

  /// A step of that length has ended on the host.
  void noteStep(uint64_t ns);

  /// Whether the sampler probes at all.
  bool isKnown() const {
    return is_known_;
  }

  /// Call it for the steps in order. `host` has the step's phases there.
  recording::PhaseTimes estimate(
      const recording::PhaseTimes& host,
      const DeviceTimes& device,
      const Probes& probes,
      bool is_warm_up);

 private:
  // Sums over the recent steps, in which older ones count for ever less.
  struct Sums {
    double probed_ns = 0;
    double idle_ns = 0;
    double host_ns = 0;
    double exposed_ns = 0;

    double idleShareOfExposed() const;
  };

  uint64_t usualStepNs() const;

  std::array<Sums, recording::kPhaseNames.size()> recent_;
  std::array<uint64_t, 3> steps_ns_{}; // The latest.
  std::minstd_rand random_;
  uint64_t num_probes_ = 0;
  bool is_known_ = false;
};

} // namespace recscope::observers
