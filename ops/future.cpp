#include "ops/future.h"

#include <ATen/core/ivalue.h>

#include "classes/torch_private.h"

namespace recscope::ops {

void endOnCompletion(
    torch::jit::Stack& stack,
    c10::intrusive_ptr<ScopeHandle> scope) {
  scope->detach();
  const auto future = torch::jit::pop(stack).toFuture();
  stack.back() = future->then(
      [scope = std::move(scope)](c10::ivalue::Future& completed) {
        scope->end();
        return torch_private::valueOrThrow(completed);
      },
      future->elementType());
}

} // namespace recscope::ops
