// A graph from torch.compile refers to its labels by number, so that one graph
// serves any names. Whoever calls the graph says what the numbers stand for.
#pragma once

#include "interface/interface.h"

namespace recscope::ops {

/// Has _begin_slot and _end_slot on this thread call `slots`, and returns those
/// that they called before.
RecscopeSlots exchangeSlots(RecscopeSlots slots);

} // namespace recscope::ops
