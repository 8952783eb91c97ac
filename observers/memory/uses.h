// Tells the tracker what tensors are for. An allocator cannot know that.
#pragma once

#include <ATen/record_function.h>

#include <span>

#include "recording/format/memory.h"

namespace recscope::observers::memory {

/// Also notes their gradients. Those that the tracker has not seen are added:
/// if they `are_earlier`, as memory from before the recording.
void noteUse(
    std::span<c10::TensorImpl* const> tensors,
    recording::Use use,
    bool are_earlier);

/// Call it as an autograd node ends, which may have stored a leaf's gradient.
void noteGradientOf(const at::RecordFunction& node);

} // namespace recscope::observers::memory
