// Sorts the steps of a window into a few groups, while losing as little as it
// can of what sets any step apart. It does not judge which steps are slow.
#pragma once

#include <string>
#include <vector>

#include "recording/format/steps.h"

namespace recscope::recording {

/// All that is known of one step.
struct Step {
  uint64_t start_ns = 0;
  uint64_t kind = 0;
  Figures figures;
  std::string args;
  // These two are in any order, and may have the same scope or line twice.
  std::vector<ScopeTime> scopes;
  std::vector<LineTime> lines;
};

StepGroup groupOf(const Step& step, uint64_t index);

void addToWindow(Window& window, const StepGroup& group);

} // namespace recscope::recording
