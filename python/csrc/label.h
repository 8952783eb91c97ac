#pragma once

#include "python/csrc/python.h"

namespace recscope::python {

/// Adds the record_function type. Returns false with an error set on failure.
bool addLabelType(PyObject* module);

} // namespace recscope::python
