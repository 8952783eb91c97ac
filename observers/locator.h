#pragma once

#include <atomic>

#include "interface/interface.h"

namespace recscope::observers {

/// Says which line of Python the calling thread runs. It is null in a process
/// without the Python package, and once Python exits.
inline std::atomic<const RecscopeLocator*> the_locator{nullptr};

} // namespace recscope::observers
