#pragma once

#include <c10/core/Device.h>

namespace recscope::observers::memory {

/// Has the tracker follow CUDA's caching allocator, if the job has started CUDA
/// and memory is being tracked. Later calls do nothing. A failure only warns.
void followCuda();

/// Says how much memory a CUDA device has.
void setCudaCapacity(c10::DeviceIndex device, uint64_t bytes);

} // namespace recscope::observers::memory
