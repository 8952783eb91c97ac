// How often the sampler and the heartbeat wake. A few samples a second measure
// the shares of a long run as precisely as many do for a short one, so both
// threads slow down as the run gets older.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "recording/format/memory.h"

namespace recscope::observers {

constexpr uint64_t kShortestBeatNs = 50'000'000;

/// The mean time between samples: 9 ms at first, and 100 ms after a minute.
constexpr uint64_t samplePauseNs(uint64_t age_ns) {
  return std::clamp<uint64_t>(age_ns / 600, 9'000'000, 100'000'000);
}

/// The time until the next heartbeat. To tell that a process was killed for
/// lack of memory, a heartbeat must have seen it near its limit. So the pause
/// is no longer than filling the memory that is left could take.
constexpr uint64_t beatPauseNs(
    uint64_t age_ns,
    const recording::Pressure& pressure) {
  constexpr uint64_t kMostBytesInANs = 4;
  uint64_t ns = 5 * samplePauseNs(age_ns);
  for (const recording::Limit& limit : {pressure.host, pressure.cgroup}) {
    if (limit.bytes != 0) {
      const uint64_t room =
          limit.bytes - std::min(limit.used_bytes, limit.bytes);
      ns = std::min(ns, room / kMostBytesInANs);
    }
  }
  return std::max(ns, kShortestBeatNs);
}

} // namespace recscope::observers
