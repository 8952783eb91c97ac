// The parts of the extension that are off the hot path of a scope, and so can
// afford to use pybind11.
#pragma once

#include "python/csrc/convert.h"
#include "python/csrc/plugin.h"

namespace recscope::python {

/// Raises `error` as a Python exception, unless it is null.
void check(const RecscopeError* error);

/// Binds the Event type and the observer behind recscope.observe.
void bindObservers(py::module_& module);

/// Binds the functions that mark steps and phases, and those of the sampler.
void bindPhases(py::module_& module);

/// Binds the functions that start and stop recordings.
void bindRecorder(py::module_& module);

} // namespace recscope::python
