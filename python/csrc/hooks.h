// Implements the hooks through which the plugin calls the interpreter. See
// classes/context.h.
#pragma once

#include "python/csrc/python.h"

namespace recscope::python {

/// `finder()` returns the id of the running asyncio task, or 0.
void setHooks(PyObject* finder);
void removeHooks();

/// Makes the recorder keep each context's innermost scope in `variable`, a
/// ContextVar. Null turns that off.
void followTasks(PyObject* variable);

/// Sets the variable of followTasks to `value`, which was read from it earlier,
/// and returns the value that it replaces.
Ref exchangeHanded(PyObject* value);

} // namespace recscope::python
