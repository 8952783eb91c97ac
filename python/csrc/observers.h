#pragma once

#include "python/csrc/python.h"

namespace recscope::python {

/// Adds the Event type and the functions behind observe and record.
/// Returns false with an error set on failure.
bool addObservers(PyObject* module);

} // namespace recscope::python
