// How often the sampler and the heartbeat wake. A few samples a second measure
// the shares of a long run as precisely as many do for a short one, so both
// threads slow down as the run gets older.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "recording/format/memory.h"
#include "recording/format/series.h"

namespace recscope::observers {

constexpr uint64_t kShortestBeatNs = 50'000'000;
constexpr uint64_t kLongestBeatNs = 500'000'000;

/// The mean time between samples. It grows with the square of the age, from 9
/// ms to 200 ms after a minute, so that a run of seconds has many samples.
constexpr uint64_t samplePauseNs(uint64_t age_ns) {
  constexpr uint64_t kShortestNs = recording::kShortestSamplePauseNs;
  constexpr uint64_t kLongestNs = 200'000'000;
  constexpr uint64_t kMinuteMs = 60'000;
  const uint64_t age_ms = std::min(age_ns / 1'000'000, kMinuteMs);
  return kShortestNs +
      ((kLongestNs - kShortestNs) * age_ms * age_ms / (kMinuteMs * kMinuteMs));
}

/// The time until the next heartbeat. To tell that a process was killed for
/// lack of memory, a heartbeat must have seen it near its limit. So the pause
/// is no longer than filling the memory that is left could take.
constexpr uint64_t beatPauseNs(
    uint64_t age_ns,
    const recording::Pressure& pressure) {
  constexpr uint64_t kMostBytesInANs = 4;
  uint64_t ns = std::min(5 * samplePauseNs(age_ns), kLongestBeatNs);
  for (const recording::Limit& limit : {pressure.host, pressure.cgroup}) {
    if (limit.bytes != 0) {
      ns = std::min(ns, limit.roomBytes() / kMostBytesInANs);
    }
  }
  return std::max(ns, kShortestBeatNs);
}

} // namespace recscope::observers
