#pragma once

#include "python/csrc/convert.h"
#include "recording/read/run.h"

namespace recscope::python {

void bindRanks(py::module_& module);

/// Its latest stretch in communication, and its groups.
py::tuple describeWaiting(const recording::Process& process);

/// At most `limit` of its scopes, the largest first.
py::list describeScopes(const recording::Process& process, size_t limit);

} // namespace recscope::python
