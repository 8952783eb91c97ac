#include "ops/future.h"

#include <ATen/core/ivalue.h>

#include "classes/torch_private.h"

namespace recscope::ops {

void endOnCompletion(torch::jit::Stack& stack, Ender end) {
  const auto future = torch::jit::pop(stack).toFuture();
  stack.back() = future->then(
      [end = std::move(end)](c10::ivalue::Future& completed) {
        end();
        return torch_private::valueOrThrow(completed);
      },
      future->elementType());
}

} // namespace recscope::ops
