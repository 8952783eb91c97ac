#pragma once

#include <c10/util/ApproximateClock.h>

#include <ctime>
#include <optional>

#include "recording/format/clock.h"

namespace recscope::observers {

/// Converts CUPTI's times to the recording's clock. CUPTI gives Unix time, or
/// CLOCK_MONOTONIC_RAW under WSL2. Once torch.profiler has run, it gives the
/// CPU's ticks for good. No call says which clock is in use, so each is tried:
/// only one of them puts a time within the recording.
class GpuClock {
 public:
  GpuClock() : first_(read()), last_(first_) {}

  /// Call it before converting times that came after the last call.
  void update() {
    last_ = read();
    epoch_ns_ = static_cast<uint64_t>(recording::epochNs());
    timespec raw{};
    clock_gettime(CLOCK_MONOTONIC_RAW, &raw);
    raw_lead_ns_ =
        (raw.tv_sec * 1'000'000'000) + raw.tv_nsec - recording::monotonicNs();
  }

  struct Span {
    uint64_t start_ns;
    uint64_t end_ns;
  };

  /// Returns nothing if the work is unfinished, or if no known clock fits.
  std::optional<Span> convert(uint64_t start, uint64_t end) const {
    if (start == 0 || end < start) {
      return std::nullopt;
    }
    for (const Span span :
         {Span{start - epoch_ns_, end - epoch_ns_},
          Span{start - raw_lead_ns_, end - raw_lead_ns_},
          Span{fromTicks(start), fromTicks(end)}}) {
      if (isPlausible(span.start_ns) && isPlausible(span.end_ns)) {
        return span;
      }
    }
    return std::nullopt;
  }

 private:
  struct Reading {
    uint64_t ticks;
    uint64_t ns;
  };

  // Reads the tick counter and the monotonic clock together. It keeps the
  // closest of a few pairs, in case the thread is interrupted between the two
  // reads.
  static Reading read() {
    Reading best{};
    uint64_t least = UINT64_MAX;
    for (int i = 0; i < 3; ++i) {
      const uint64_t before = recording::monotonicNs();
      const uint64_t ticks = c10::getApproximateTime();
      const uint64_t gap = recording::monotonicNs() - before;
      if (gap < least) {
        least = gap;
        best = {ticks, before + (gap / 2)};
      }
    }
    return best;
  }

  uint64_t fromTicks(uint64_t ticks) const {
    const auto ago = static_cast<__int128>(last_.ticks) - ticks;
    const auto ago_ns = ago * static_cast<int64_t>(last_.ns - first_.ns) /
        std::max<uint64_t>(last_.ticks - first_.ticks, 1);
    return last_.ns - static_cast<uint64_t>(ago_ns);
  }

  bool isPlausible(uint64_t ns) const {
    constexpr uint64_t kSlackNs = 1'000'000'000;
    return ns != 0 && ns + kSlackNs >= first_.ns && ns <= last_.ns + kSlackNs;
  }

  Reading first_;
  Reading last_;
  uint64_t epoch_ns_ = 0;
  // How far CLOCK_MONOTONIC_RAW is ahead of the recording's clock. It wraps
  // around if the raw clock is behind.
  uint64_t raw_lead_ns_ = 0;
};

} // namespace recscope::observers
