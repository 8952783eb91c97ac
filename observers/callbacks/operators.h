#pragma once

#include <recscope/recscope.h>

namespace recscope::observers {

/// Leaves an event's inputs for this thread's next
/// torch.ops.recscope._take_inputs(). That turns them into Python objects with
/// no need to link libtorch_python.
void offerInputs(const Event& event);

} // namespace recscope::observers
