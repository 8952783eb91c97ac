// What the plugin asks of the interpreter. See classes/context.h.
#pragma once

#include "python/csrc/python.h"

namespace recscope::python {

/// `finder()` returns the id of the running asyncio task, or 0.
void setHooks(PyObject* finder);
void removeHooks();

} // namespace recscope::python
