#pragma once

#include "recording/format/format.h"

namespace recscope::observers {

/// The external correlation id that a thread gives CUPTI. It holds all that is
/// needed to charge GPU work, so no lookup table has to outlive a scope.
struct GpuMark {
  uint32_t tid = 0;
  recording::PathId path = recording::kRootPath;
  uint8_t is_backward = 0;
  // The number of the GpuCollector, which tells its marks from those of earlier
  // collectors. It is 0 only where there is no mark.
  uint8_t collection = 0;
};

} // namespace recscope::observers
