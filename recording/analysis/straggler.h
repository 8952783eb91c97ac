// Which rank the others wait for, in a recording that does not have their waits
// round by round, as paces.h needs. All leave a collective together, so the one
// that arrives last spends the least time in it.
#pragma once

#include "recording/read/run.h"

namespace recscope::recording {

struct Straggler {
  int32_t rank = 0;
  /// How much longer than it the median other rank spent in collectives.
  uint64_t waited_ns = 0;
  /// Where it took about that much longer than the others. Node 0: in no scope.
  uint32_t node = 0;
  bool is_backward = false;
  uint64_t lost_ns = 0;
};

/// Each rank's time in collectives, where that was measured.
std::map<int32_t, uint64_t> collectiveTimes(const Run& run);

/// Nothing if the ranks keep pace, or there is no telling.
std::optional<Straggler> findStraggler(const Run& run);

} // namespace recscope::recording
