#pragma once

#include <cstdint>

namespace recscope::observers {

/// The process's cumulative CPU time and delays. See recording::Series.
struct Usage {
  uint64_t cpu_ns;
  uint64_t queued_ns;
  uint64_t throttled_ns;
  uint64_t device_throttled_ns;
};

} // namespace recscope::observers
