#pragma once

#include "recording/read/close_ups.h"
#include "recording/write/store.h"

namespace recscope::recording {

/// Writes a close-up into a free place. If there is none, it replaces a stretch
/// or a close-up of another kind of turn, or else the one whose loss leaves the
/// rest spread most evenly over the run. Not thread-safe.
void writeCloseUp(Store& store, const CloseUp& close_up);

} // namespace recscope::recording
