// Shows the tracker what PyTorch's allocator for the CPU hands out.
#pragma once

#include <c10/core/Allocator.h>

namespace recscope::observers::memory {

/// Puts an allocator in front of the CPU's, or takes it away again. The memory
/// and its addresses stay the same. For one thread at a time.
void hookCpuAllocator();
void unhookCpuAllocator();

/// Has the tracker told when memory from before the hook is freed. Returns
/// false if that memory is not the CPU allocator's.
bool watchFreeOf(c10::DataPtr& data);

} // namespace recscope::observers::memory
