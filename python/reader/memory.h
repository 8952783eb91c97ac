// A process's memory, as Python's rows.
#pragma once

#include "python/reader/steps.h"
#include "recording/read/process.h"

namespace recscope::python {

/// Returns a row for each device on which the process has had tensors.
py::list describeDevices(const StepFacts& facts);

py::object describePressure(const recording::Process& process);

} // namespace recscope::python
