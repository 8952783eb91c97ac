#pragma once

#include "observers/steps/steps.h"
#include "observers/steps/waiting.h"

namespace recscope::observers {

/// Samples several threads at one moment, and tells what each is doing. They
/// are sampled together because whether one is idle depends on the others. Only
/// the sampler's thread uses it, with no lock held.
class SamplingRound {
 public:
  struct Reading {
    Steps::Target target;
    RecscopeSampled result;
    Steps::Sample sample; // Valid until the next round.
    // The thread waits for a device. That shows that the device has work, even
    // if the work is on a stream that is not probed.
    bool is_synchronizing = false;
  };

  explicit SamplingRound(RecscopeSampler sampler) : sampler_(sampler) {}

  std::vector<Reading> take(
      std::span<const Steps::Target> targets,
      bool has_ended_a_bystander);

 private:
  // A thread, as it was when its stack was last read.
  struct Seen {
    uint64_t round = 0;
    uint64_t cpu_ns = 0;
    std::string text; // Holds the strings that `frames` point into.
    std::vector<recording::SampledFrame> frames;
    recording::Activity activity = recording::Activity::Operator;
    Sender sender = Sender::None;
    bool runs_own_code = false;
    bool is_active = false;
  };

  RecscopeSampled
  read(const Steps::Target& target, uint64_t cpu_ns, Seen& seen);
  void judge(
      const Steps::Target& target,
      bool holds_the_gil,
      bool is_long,
      Seen& seen);

  const RecscopeSampler sampler_;
  uint64_t rounds_ = 0;
  size_t num_threads_ = 0;
  std::unordered_map<const Tally*, Seen> seen_;
  SourceLines source_;
};

} // namespace recscope::observers
