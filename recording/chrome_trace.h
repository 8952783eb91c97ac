#pragma once

#include <functional>
#include <string_view>

#include "recording/run.h"

namespace recscope::recording {

/// Writes a run's events as Chrome's trace JSON, in pieces that end between
/// events.
void writeChromeTrace(
    const Run& run,
    const std::function<void(std::string_view)>& write);

} // namespace recscope::recording
