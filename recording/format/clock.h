#pragma once

#include <algorithm>
#include <cstdint>

namespace recscope::recording {

/// CLOCK_MONOTONIC in nanoseconds, which all processes of a host share.
uint64_t monotonicNs();

/// Unix time minus monotonicNs().
int64_t epochNs();

/// Whether the kernel itself keeps time by the CPU's counter. It stops doing so
/// if the counter drifts, pauses or differs between cores.
bool isCounterTrustworthy();

inline uint64_t readCounter() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return 0;
#endif
}

/// A clock that gives monotonicNs() at about half the cost. It extrapolates
/// with the CPU's counter for at most 10 ms before it asks the system again, so
/// it cannot drift. It never goes back. Not thread-safe.
class Clock {
 public:
  explicit Clock(bool use_counter = isCounterTrustworthy())
      : use_counter_(use_counter) {}

  uint64_t now() {
    const uint64_t ticks = use_counter_ ? readCounter() - base_.ticks : 0;
    const uint64_t ns = ticks < window_ticks_
        ? base_.ns + ((ticks * ns_per_tick_) >> kFractionBits)
        : synchronize();
    return last_ns_ = std::max(ns, last_ns_);
  }

 private:
  static constexpr unsigned kFractionBits = 32;

  struct Reading {
    uint64_t ticks = 0;
    uint64_t ns = 0;
  };

  uint64_t synchronize();

  Reading base_;
  uint64_t window_ticks_ = 0;
  uint64_t ns_per_tick_ = 0;
  uint64_t last_ns_ = 0;
  bool use_counter_;
  Reading origin_; // The counter's rate is measured from this reading on.
};

} // namespace recscope::recording
