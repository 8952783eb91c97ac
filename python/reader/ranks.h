// What is needed to compare ranks, as Python's rows.
#pragma once

#include "python/reader/rows.h"
#include "recording/read/run.h"

namespace recscope::python {

void bindRanks(py::module_& module);

/// Returns the process's latest wait in communication, with its process groups.
py::object describeWaiting(const recording::Process& process);

/// Returns at most `limit` of the process's scopes, by their self and backward
/// time, the largest first.
py::list describeScopes(const recording::Process& process, size_t limit);

} // namespace recscope::python
