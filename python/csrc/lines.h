// Finds the line of Python that the calling thread is running: the innermost
// line of the user's code, or else the innermost of all. An operator has
// released the GIL, and taking it inside an allocator could deadlock. So this
// reads the thread's own frames without the GIL, as faulthandler does.
#pragma once

#include "python/csrc/plugin.h"

namespace recscope::python {

/// These two implement RecscopeLocator. They find no line under a Python whose
/// frames recscope cannot read.
uint64_t identifyLine();
void describeLine(void (*report)(void*, const RecscopeFrame*), void* context);

} // namespace recscope::python
