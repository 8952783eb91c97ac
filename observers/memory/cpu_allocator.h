// Reports the allocations of PyTorch's CPU allocator to the tracker.
#pragma once

#include <c10/core/Allocator.h>

namespace recscope::observers::memory {

/// These put an allocator in front of the CPU's, and take it away again. The
/// memory and its addresses stay the same. Not thread-safe.
void hookCpuAllocator();
void unhookCpuAllocator();

/// Swaps the deleter of `data`, so that the tracker is told when it is freed.
/// Returns false if the memory did not come from the CPU allocator.
bool watchFreeOf(c10::DataPtr& data);

} // namespace recscope::observers::memory
