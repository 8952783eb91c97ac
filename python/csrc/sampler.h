// Takes the stacks that the plugin's sampler asks for.
#pragma once

#include "python/csrc/plugin.h"

namespace recscope::python {

/// A RecscopeSampler. The main thread answers between two of its instructions
/// if it can, which spares it handing over the GIL.
void sample(const RecscopeSampling* request);

/// For os.register_at_fork. Python warns of any thread that exists at a fork.
void beforeFork();
void afterForkInParent();

} // namespace recscope::python
