// The tree of paths and its figures, as Python's rows.
#pragma once

#include "python/reader/rows.h"
#include "recording/read/tree.h"

namespace recscope::python {

py::list describeColumns();

py::object describeNode(const recording::Tree::Node& node);

/// Returns one value for each column, in the order of `describeColumns`.
py::list describeFigures(const recording::Tree::Row& row);

py::list describeHistogram(const recording::Tree::Node& node);

py::list describeKernels(const recording::Tree::Node& node);

} // namespace recscope::python
