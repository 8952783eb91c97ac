#pragma once

#include "recording/format/format.h"

namespace recscope::observers {

/// What a thread tells CUPTI as its external id. It says all there is to know,
/// so no table has to outlive a scope.
struct GpuMark {
  uint32_t tid = 0;
  recording::PathId path = recording::kRootPath;
  uint8_t is_backward = 0;
  uint8_t collection = 0; // Tells this collection's from earlier ones'. Not 0.
};

} // namespace recscope::observers
