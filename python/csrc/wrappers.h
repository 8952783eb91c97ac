// The wrappers through which the job's own code is called. They use CPython's
// API directly, because pybind11 links its calls into a list for each thread,
// and aborts the process if a greenlet's switch ends them out of order. They
// add no Python frame either, so tracebacks and warnings do not change.
#pragma once

#include "python/csrc/python.h"

namespace recscope::python {

/// Returns false with an error set on failure.
bool addWrappers(PyObject* module);

} // namespace recscope::python
