// The facts of memory as tuples. _reading/memory.py names their fields.
#pragma once

#include "python/reader/steps.h"
#include "recording/read/process.h"

namespace recscope::python {

/// One for each device on which the process has had tensors.
py::list describeDevices(const StepFacts& facts);

py::tuple describePressure(const recording::Process& process);

} // namespace recscope::python
