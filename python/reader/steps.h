#pragma once

#include "python/csrc/convert.h"
#include "recording/read/step_reader.h"

namespace recscope::python {

/// The steps and samples of one process. _reading/steps.py names the fields of
/// the tuples that Python gets from it.
struct StepFacts {
  recording::StepContents contents;
  std::vector<uint32_t> nodes; // By PathId.
  int64_t epoch_ns;

  uint32_t nodeOf(uint32_t path) const {
    return path < nodes.size() ? nodes[path] : 0;
  }

  uint64_t unixNs(uint64_t ns) const {
    return ns + static_cast<uint64_t>(epoch_ns);
  }
};

void bindSteps(py::module_& module);

} // namespace recscope::python
