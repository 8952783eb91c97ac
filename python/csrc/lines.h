// Finds the line of Python for which the calling thread is working: the
// innermost of the user's own, or the innermost if there is none. An operator
// has let go of the GIL, and taking that inside an allocator could deadlock. So
// this reads the thread's own frames without it, as faulthandler does.
#pragma once

#include "python/csrc/plugin.h"

namespace recscope::python {

/// See RecscopeLocator. Beside a Python whose frames it cannot read, it finds
/// none.
uint64_t identifyLine();
void describeLine(void (*report)(void*, const RecscopeFrame*), void* context);

} // namespace recscope::python
