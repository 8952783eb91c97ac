#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <recscope/recscope.h>

#include <algorithm>
#include <string>

#include "classes/scope_start.h"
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

// The record that this thread is starting, if that is a module's call.
struct ModuleCall {
  const at::RecordFunction* record = nullptr;
  std::string_view module_class;
};
thread_local ModuleCall starting;

// A record is the address of a RecordFunction, or the address that the shortcut
// returned plus one. Both addresses are even, so the lowest bit tells which.
bool isShortcut(const void* record) {
  return (reinterpret_cast<uintptr_t>(record) & 1U) != 0;
}

bool isWithdrawnFrom(const at::StepCallbacks& callbacks) {
  return may_be_withdrawn.load(std::memory_order_acquire) &&
      std::ranges::none_of(callbacks.callbacks_, [](const auto& pair) {
           return pair.start_ == shortcut.callback;
         });
}

C10_NOINLINE void* beginRecordFunction(
    at::StepCallbacks&& callbacks,
    const ScopeStart& opening,
    c10::ArrayRef<c10::IValue> inputs) {
  auto record = torch_private::makeRecord(std::move(callbacks));
  const c10::ArrayRef<const c10::IValue> values(inputs.data(), inputs.size());
  const ModuleCall outer =
      std::exchange(starting, {record.get(), opening.module_class});
  const auto restore = c10::make_scope_exit([&] { starting = outer; });
  if (hasNul(opening.name)) {
    record->before(escapeNul(opening.name), values);
  } else {
    record->before(opening.name, values);
  }
  return record.release();
}

// As with PyTorch's own label, args travel as the only input.
C10_NOINLINE void* beginLabel(
    at::StepCallbacks&& callbacks,
    const ScopeStart& opening) {
  return opening.args.data() != nullptr && callbacks.needs_inputs_
      ? beginRecordFunction(
            std::move(callbacks), opening, c10::IValue(escapeNul(opening.args)))
      : beginRecordFunction(std::move(callbacks), opening, {});
}

C10_ALWAYS_INLINE bool takesShortcut(
    const at::StepCallbacks& callbacks,
    const ScopeStart& opening) {
  const auto& pairs = callbacks.callbacks_;
  return pairs.size() == 1 && pairs[0].start_ == shortcut.callback &&
      shortcut.callback != nullptr && !hasNul(opening.name) &&
      !hasNul(opening.args);
}

} // namespace

constinit std::atomic<bool> may_be_withdrawn{false};

void setShortcut(const Shortcut& functions) {
  shortcut = functions;
}

const void* identityOf(const void* record) {
  return static_cast<const char*>(record) - (isShortcut(record) ? 1 : 0);
}

std::string_view moduleClassOf(const at::RecordFunction& fn) {
  return starting.record == &fn ? starting.module_class : std::string_view();
}

void* beginObserved(at::StepCallbacks&& callbacks, const ScopeStart& opening) {
  if (isWithdrawnFrom(callbacks)) [[unlikely]] {
    callbacks = shortcut.restore();
  }
  if (takesShortcut(callbacks, opening)) {
    void* record = shortcut.begin(opening);
    return record != nullptr ? static_cast<char*>(record) + 1 : nullptr;
  }
  return callbacks.empty() ? nullptr
                           : beginLabel(std::move(callbacks), opening);
}

void endRecord(void* record) noexcept {
  if (isShortcut(record)) {
    shortcut.end(static_cast<char*>(record) - 1);
  } else {
    // The destructor ends the scope.
    delete static_cast<at::RecordFunction*>(record);
  }
}

Scope ownerOf(void* record) noexcept {
  Scope scope;
  scope.record_ = record;
  return scope;
}

Scope::Scope(std::string_view name) : record_(beginRecord(name, {}, {})) {}

Scope::Scope(std::string_view name, std::string_view args)
    : record_(beginRecord(name, args.empty() ? "" : args, {})) {}

Scope::Scope(std::string_view name, c10::ArrayRef<c10::IValue> inputs) {
  auto callbacks = at::getStepCallbacks(at::RecordScope::USER_SCOPE);
  if (isWithdrawnFrom(callbacks)) {
    callbacks = shortcut.restore();
  }
  if (!callbacks.empty()) {
    record_ = beginRecordFunction(std::move(callbacks), {.name = name}, inputs);
  }
}

void Scope::finish(void* record) noexcept {
  endRecord(record);
}

} // namespace recscope
