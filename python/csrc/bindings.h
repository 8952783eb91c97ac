// The parts of the extension that no scope passes through, bound by pybind11.
#pragma once

#include "python/csrc/convert.h"
#include "python/csrc/plugin.h"

namespace recscope::python {

/// Raises the plugin's error, unless that is null.
void check(const RecscopeError* error);

/// The Event type, and the functions behind observe.
void bindObservers(py::module_& module);

/// What marks steps and phases, and the sampler.
void bindPhases(py::module_& module);

/// The functions that start and stop recordings.
void bindRecorder(py::module_& module);

} // namespace recscope::python
