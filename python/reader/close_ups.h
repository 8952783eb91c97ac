// A close-up, as Python's rows.
#pragma once

#include "python/reader/rows.h"
#include "recording/read/close_ups.h"

namespace recscope::python {

py::object describeCloseUp(const recording::CloseUp& close_up);

} // namespace recscope::python
