// What observers read from an at::RecordFunction.
#pragma once

#include <ATen/record_function.h>

#include <optional>
#include <string_view>

namespace recscope::observers {

/// Returns a label's args, which it passes as its only input. The view is valid
/// only during the start callback.
inline std::optional<std::string_view> argsOf(const at::RecordFunction& fn) {
  const auto inputs = fn.inputs();
  if (inputs.size() == 1 && fn.scope() == at::RecordScope::USER_SCOPE &&
      inputs[0].isString()) {
    return inputs[0].toStringView();
  }
  return std::nullopt;
}

} // namespace recscope::observers
