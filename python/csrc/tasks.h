#pragma once

#include "python/csrc/python.h"

namespace recscope::python {

/// Adds set_task_finder, through which scopes come to nest by asyncio task.
/// Returns false with an error set on failure.
bool addTasks(PyObject* module);

} // namespace recscope::python
