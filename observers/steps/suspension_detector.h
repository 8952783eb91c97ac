// Tells that the whole process was suspended, as by Ctrl-Z or a scheduler. The
// sampler and the heartbeat need no GIL, so if neither has run when it was due,
// no thread could.
#pragma once

#include <algorithm>
#include <cstdint>

#include "observers/steps/heartbeat_rate.h"

namespace recscope::observers {

/// It reads no clock. Each `cpu_ns` is the CPU time of the whole process.
class SuspensionDetector {
 public:
  bool hasHeartbeat() const {
    return beat_due_ns_ != 0;
  }

  /// Notes that the sampler or the heartbeat runs.
  void wake(uint64_t now_ns, uint64_t cpu_ns) {
    if (now_ns > awake_ns_ + (kShortestBeatNs / 10) &&
        cpu_ns >= awake_cpu_ns_) {
      busy_cores_ = static_cast<double>(cpu_ns - awake_cpu_ns_) /
          static_cast<double>(now_ns - awake_ns_);
    }
    awake_ns_ = std::max(awake_ns_, now_ns);
    awake_cpu_ns_ = std::max(awake_cpu_ns_, cpu_ns);
  }

  void beat(uint64_t now_ns, uint64_t cpu_ns, uint64_t pause_ns) {
    wake(now_ns, cpu_ns);
    beat_due_ns_ = now_ns + pause_ns;
  }

  void expectSample(uint64_t due_ns) {
    sample_due_ns_ = due_ns;
  }

  void noteJobRan(uint64_t now_ns) {
    job_ran_ns_ = std::max(job_ran_ns_, now_ns);
  }

  bool isOverdue(uint64_t now_ns) const {
    // A cgroup's throttling lasts for less than this.
    constexpr uint64_t kLeastDelayNs = 100'000'000;
    return hasHeartbeat() && now_ns >= dueNs() + kLeastDelayNs;
  }

  /// Call it if isOverdue. Returns for how long the process was suspended, or 0
  /// if it was not.
  uint64_t takeNs(uint64_t now_ns, uint64_t cpu_ns) {
    // The sampler and the heartbeat are also held up by a thread that maps or
    // unmaps much memory. Then the CPU time grows, unlike in a suspension. What
    // the job used until it was last seen to run says nothing about that.
    const uint64_t ran_ns = std::clamp(job_ran_ns_, awake_ns_, now_ns);
    const double unexplained_cpu_ns =
        static_cast<double>(cpu_ns - std::min(cpu_ns, awake_cpu_ns_)) -
        (busy_cores_ * static_cast<double>(ran_ns - awake_ns_));
    const uint64_t ns = now_ns - ran_ns;
    const bool was_suspended =
        ran_ns <= dueNs() && 2 * unexplained_cpu_ns < static_cast<double>(ns);
    awake_ns_ = now_ns;
    awake_cpu_ns_ = cpu_ns;
    return was_suspended ? ns : 0;
  }

 private:
  // When the next of the two threads is to run. One that was due before the
  // other last ran is busy, and does not count.
  uint64_t dueNs() const {
    uint64_t due_ns =
        beat_due_ns_ > awake_ns_ ? beat_due_ns_ : awake_ns_ + kShortestBeatNs;
    if (sample_due_ns_ > awake_ns_) {
      due_ns = beat_due_ns_ > awake_ns_ ? std::min(due_ns, sample_due_ns_)
                                        : sample_due_ns_;
    }
    return std::max(due_ns, awake_ns_ + kShortestBeatNs);
  }

  uint64_t awake_ns_ = 0; // When the sampler or the heartbeat last ran.
  uint64_t awake_cpu_ns_ = 0;
  double busy_cores_ = 0; // The job's use of the CPU until then.
  uint64_t beat_due_ns_ = 0;
  uint64_t sample_due_ns_ = 0;
  uint64_t job_ran_ns_ = 0;
};

} // namespace recscope::observers
