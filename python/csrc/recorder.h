#pragma once

#include "python/csrc/python.h"

namespace recscope::python {

/// Adds the functions that start and stop recordings.
bool addRecorder(PyObject* module);

} // namespace recscope::python
