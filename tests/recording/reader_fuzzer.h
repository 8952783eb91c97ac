#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace recscope::recording {

struct Outcome {
  size_t files = 0; // Of the two, one of which is edited.
  bool has_straggler = false;
  size_t bytes = 0; // Of output.
};

/// Applies `edits` to a valid recording, and reads it in every way.
Outcome readEdited(std::span<const uint8_t> edits);

} // namespace recscope::recording
