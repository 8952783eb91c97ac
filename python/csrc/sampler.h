// Reads other threads' Python stacks from outside the interpreter: with no GIL,
// no pending call, no thread state and no signal. The threads keep running
// meanwhile, so the sampler checks everything that it reads.
#pragma once

#include <string>

#include "interface/interface.h"

namespace recscope::python {

/// A RecscopeSampler. Call checkSampling first.
RecscopeSampled sample(uint64_t thread, RecscopeStack* stack);

/// Samples the caller's own stack, and compares the result with what Python
/// reports. If they agree, it turns sampling on and returns an empty string.
/// Otherwise it returns the reason why sampling is off. The caller must hold
/// the GIL.
std::string checkSampling();

} // namespace recscope::python
