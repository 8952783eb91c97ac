// How often the heartbeat wakes. Like the sampler, it slows down as the run
// gets older.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "recording/format/memory.h"
#include "recording/format/sampling.h"

namespace recscope::observers {

constexpr uint64_t kShortestBeatNs = 50'000'000;
constexpr uint64_t kLongestBeatNs = 500'000'000;

/// The time until the next heartbeat. To tell that a process was killed for
/// lack of memory, a heartbeat must have seen it near its limit. So the pause
/// is no longer than filling the memory that is left could take.
constexpr uint64_t beatPauseNs(
    uint64_t age_ns,
    const recording::Pressure& pressure) {
  constexpr uint64_t kMostBytesInANs = 4;
  uint64_t ns = std::min(5 * recording::samplePauseNs(age_ns), kLongestBeatNs);
  for (const recording::Limit& limit : {pressure.host, pressure.cgroup}) {
    if (limit.bytes != 0) {
      ns = std::min(ns, limit.roomBytes() / kMostBytesInANs);
    }
  }
  return std::max(ns, kShortestBeatNs);
}

} // namespace recscope::observers
