#include <ATen/record_function.h>
#include <recscope/recscope.h>

#include <string>

#include "classes/shortcut.h"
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

bool hasNul(std::string_view text) {
  return text.find('\0') != std::string_view::npos;
}

constinit Shortcut shortcut;

// Scope::record_ is a RecordFunction, or one past what the shortcut returned.
bool isShortcut(const void* record) {
  return (reinterpret_cast<uintptr_t>(record) & 1U) != 0;
}

C10_NOINLINE void* beginRecord(
    at::StepCallbacks&& callbacks,
    std::string_view name,
    c10::ArrayRef<c10::IValue> inputs) {
  auto record = torch_private::makeRecord(std::move(callbacks));
  const c10::ArrayRef<const c10::IValue> values(inputs.data(), inputs.size());
  if (hasNul(name)) {
    record->before(escapeNul(name), values);
  } else {
    record->before(name, values);
  }
  return record.release();
}

// As with PyTorch's own label, args travel as the only input.
C10_NOINLINE void* beginLabel(
    at::StepCallbacks&& callbacks,
    std::string_view name,
    const std::string_view* args) {
  return args != nullptr && callbacks.needs_inputs_
      ? beginRecord(std::move(callbacks), name, c10::IValue(escapeNul(*args)))
      : beginRecord(std::move(callbacks), name, {});
}

C10_ALWAYS_INLINE void* begin(
    at::StepCallbacks&& callbacks,
    std::string_view name,
    const std::string_view* args) {
  const auto& pairs = callbacks.callbacks_;
  if (pairs.size() == 1 && pairs[0].start_ == shortcut.callback &&
      shortcut.callback != nullptr && !hasNul(name) &&
      (args == nullptr || !hasNul(*args))) {
    void* record = shortcut.begin(name, args);
    return record != nullptr ? static_cast<char*>(record) + 1 : nullptr;
  }
  return beginLabel(std::move(callbacks), name, args);
}

// Measurably cheaper than getStepCallbacksUnlessEmpty, even when empty.
at::StepCallbacks listeners() {
  return at::getStepCallbacks(at::RecordScope::USER_SCOPE);
}

} // namespace

void setShortcut(const Shortcut& functions) {
  shortcut = functions;
}

const void* identityOf(const void* record) {
  return static_cast<const char*>(record) - (isShortcut(record) ? 1 : 0);
}

Scope::Scope(std::string_view name) {
  if (auto callbacks = listeners(); !callbacks.empty()) {
    record_ = begin(std::move(callbacks), name, nullptr);
  }
}

Scope::Scope(std::string_view name, std::string_view args) {
  if (auto callbacks = listeners(); !callbacks.empty()) {
    record_ = begin(std::move(callbacks), name, &args);
  }
}

Scope::Scope(std::string_view name, c10::ArrayRef<c10::IValue> inputs) {
  if (auto callbacks = listeners(); !callbacks.empty()) {
    record_ = beginRecord(std::move(callbacks), name, inputs);
  }
}

void Scope::finish(void* record) noexcept {
  if (isShortcut(record)) {
    shortcut.end(static_cast<char*>(record) - 1);
  } else {
    delete static_cast<at::RecordFunction*>(record); // Which ends it.
  }
}

} // namespace recscope
