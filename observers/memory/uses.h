// Tells the tracker what tensors are for. An allocator cannot know that.
#pragma once

#include <ATen/record_function.h>

#include <span>

#include "recording/format/memory.h"

namespace recscope::observers::memory {

/// Notes the use of `tensors`, and marks their gradients as such. A CPU tensor
/// that the tracker has not seen is added. With `are_earlier`, it counts as
/// memory from before the recording.
void noteUse(
    std::span<c10::TensorImpl* const> tensors,
    recording::Use use,
    bool are_earlier);

/// Call this as an autograd node ends, since the node may have stored a leaf's
/// gradient.
void noteGradientOf(const at::RecordFunction& node);

} // namespace recscope::observers::memory
