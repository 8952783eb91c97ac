#pragma once

#include <recscope/recscope.h>

#include <stdexcept>

namespace recscope::observers {

/// Says why GPU time cannot be measured.
struct RECSCOPE_API GpuUnavailable : std::runtime_error {
  explicit GpuUnavailable(const std::string& cause)
      : std::runtime_error("recscope cannot measure GPU time: " + cause) {}
};

} // namespace recscope::observers
