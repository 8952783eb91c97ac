// A process's steps, history and stack samples, as Python's rows.
#pragma once

#include "python/reader/rows.h"
#include "recording/read/step_reader.h"

namespace recscope::python {

/// What was fetched from one process's file. Python asks for the parts that it
/// needs, and only those become objects.
struct StepFacts {
  recording::StepContents contents;
  std::vector<uint32_t> nodes; // By PathId.
  int64_t epoch_ns;

  /// A live job may have added paths since the tree was read. Those count as
  /// the root.
  uint32_t nodeOf(uint32_t path) const {
    return path < nodes.size() ? nodes[path] : 0;
  }

  uint64_t unixNs(uint64_t ns) const {
    return ns + static_cast<uint64_t>(epoch_ns);
  }
};

void bindSteps(py::module_& module);

} // namespace recscope::python
