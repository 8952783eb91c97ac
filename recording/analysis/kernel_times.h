#pragma once

#include "recording/format/series.h"
#include "recording/read/contents.h"

namespace recscope::recording {

struct KernelTimes {
  uint64_t count = 0;
  /// A kernel's path shows only whether it is in Data, Backward or Optimizer.
  /// The kernels of all other phases count as Forward.
  PhaseTimes phases{};
};

/// Adds up the kernels of a process, except NCCL's, which mostly wait.
KernelTimes kernelTimes(const Contents& contents);

} // namespace recscope::recording
