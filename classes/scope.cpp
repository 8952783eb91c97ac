#include <ATen/record_function.h>
#include <recscope/recscope.h>

#include <string>

#include "classes/torch_private.h"

namespace recscope {
namespace {

// Observers read names as C strings, which a NUL would cut short.
std::string escapeNul(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '\0') {
      escaped += "\\x00";
    } else {
      escaped += c;
    }
  }
  return escaped;
}

C10_NOINLINE at::RecordFunction* begin(
    at::StepCallbacks&& callbacks,
    std::string_view name,
    c10::ArrayRef<c10::IValue> inputs) {
  std::string escaped;
  if (C10_UNLIKELY(name.find('\0') != std::string_view::npos)) {
    escaped = escapeNul(name);
    name = escaped;
  }
  auto record = torch_private::makeRecord(std::move(callbacks));
  record->before(
      name, c10::ArrayRef<const c10::IValue>(inputs.data(), inputs.size()));
  return record.release();
}

// Measurably cheaper than getStepCallbacksUnlessEmpty, even when empty.
at::StepCallbacks listeners() {
  return at::getStepCallbacks(at::RecordScope::USER_SCOPE);
}

} // namespace

Scope::Scope(std::string_view name) {
  if (auto callbacks = listeners(); !callbacks.empty()) {
    record_ = begin(std::move(callbacks), name, {});
  }
}

Scope::Scope(std::string_view name, std::string_view args) {
  if (auto callbacks = listeners(); !callbacks.empty()) {
    // As with PyTorch's own label, args travel as the only input.
    record_ = callbacks.needs_inputs_
        ? begin(std::move(callbacks), name, c10::IValue(escapeNul(args)))
        : begin(std::move(callbacks), name, {});
  }
}

Scope::Scope(std::string_view name, c10::ArrayRef<c10::IValue> inputs) {
  if (auto callbacks = listeners(); !callbacks.empty()) {
    record_ = begin(std::move(callbacks), name, inputs);
  }
}

void Scope::finish(at::RecordFunction* record) noexcept {
  record->end();
  delete record;
}

} // namespace recscope
