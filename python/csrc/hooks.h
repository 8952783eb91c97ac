// What the plugin asks of the interpreter. See classes/context.h.
#pragma once

#include "python/csrc/python.h"

namespace recscope::python {

/// `finder()` returns the id of the running asyncio task, or 0.
void setHooks(PyObject* finder);
void removeHooks();

/// Has each context's innermost scope kept in `variable`, a ContextVar, or
/// stops that if it is null.
void followTasks(PyObject* variable);

/// Sets that variable to one of its earlier values, and returns what it was.
Ref exchangeHanded(PyObject* value);

} // namespace recscope::python
