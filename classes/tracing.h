#pragma once

#include <recscope/recscope.h>

namespace recscope {

/// False if no tracer can be recording this thread's operators into a graph.
/// Cheap enough to ask for every scope. Defined in torch_private.cpp.
RECSCOPE_API bool mayBeTracing();

} // namespace recscope
