#pragma once

#include <stdexcept>
#include <string>

namespace recscope::observers {

/// Says why GPU time cannot be measured.
struct GpuUnavailable : std::runtime_error {
  explicit GpuUnavailable(const std::string& cause)
      : std::runtime_error("cannot measure GPU time: " + cause) {}
};

} // namespace recscope::observers
