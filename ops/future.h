#pragma once

#include <ATen/core/stack.h>

#include "classes/scope_handle.h"

namespace recscope::ops {

/// The body of _call_end_callbacks_on_jit_fut(handle, future). Replaces the two
/// arguments on `stack` by a future that has the value or the error of the
/// given one, and completes once the scope has ended.
void endOnCompletion(
    torch::jit::Stack& stack,
    c10::intrusive_ptr<ScopeHandle> scope);

/// Returns the handle among the two arguments of that operator.
inline const c10::IValue& handleArgument(const torch::jit::Stack& stack) {
  return torch::jit::peek(stack, 0, 2);
}

} // namespace recscope::ops
