// Connects the memory tracker to a recording.
#pragma once

#include "interface/interface.h"
#include "observers/session.h"

namespace recscope::observers {

/// Call these two under the recorder's lock.
void startTrackingMemory(Session& session);
void stopTrackingMemory();

} // namespace recscope::observers
