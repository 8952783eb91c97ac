#pragma once

#include <recscope/recscope.h>

#include "python/csrc/python.h"

namespace recscope::python {

/// A recscope.Event with a copy of `event`, or null with an error set.
PyObject* wrapEvent(const Event& event);

/// Returns false with an error set on failure.
bool addEventType(PyObject* module);

} // namespace recscope::python
