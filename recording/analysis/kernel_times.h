#pragma once

#include "recording/format/series.h"
#include "recording/read/contents.h"

namespace recscope::recording {

struct KernelTimes {
  uint64_t count = 0;
  /// Scopes tell the loading of data, the backward pass and the optimizer. The
  /// kernels of all other phases are under Forward.
  PhaseTimes phases{};
};

/// Without NCCL's, which mostly wait.
KernelTimes kernelTimes(const Contents& contents);

} // namespace recscope::recording
