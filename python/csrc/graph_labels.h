#pragma once

#include "python/csrc/python.h"

namespace recscope::python {

/// Adds the SlotTable type and run_graph, which code from torch.compile calls.
/// Returns false with an error set on failure.
bool addGraphLabels(PyObject* module);

} // namespace recscope::python
