// What a Scope is made of: a record, which is null unless something observes
// it.
#pragma once

#include <ATen/record_function.h>
#include <recscope/recscope.h>

#include <atomic>
#include <string_view>

namespace recscope {

/// What a scope is opened with. A view whose data is null is absent.
struct Opening {
  std::string_view name;
  std::string_view args;
  std::string_view module_class;
};

/// Set before the shortcut's callback is first taken out of LibTorch's list for
/// a while. A scope that does not find it there must then have it put back.
extern constinit std::atomic<bool> may_be_withdrawn;

/// `callbacks` are those that LibTorch has for a user scope.
void* beginObserved(at::StepCallbacks&& callbacks, const Opening& opening);

C10_ALWAYS_INLINE void* beginRecord(
    std::string_view name,
    std::string_view args,
    std::string_view module_class) {
  // Measurably cheaper than getStepCallbacksUnlessEmpty, even when empty.
  auto callbacks = at::getStepCallbacks(at::RecordScope::USER_SCOPE);
  return callbacks.empty() && !may_be_withdrawn.load(std::memory_order_acquire)
      ? nullptr
      : beginObserved(std::move(callbacks), {name, args, module_class});
}

/// `record` is not null.
void endRecord(void* record) noexcept;

/// A Scope that takes over `record`, which may be null.
Scope ownerOf(void* record) noexcept;

/// What a MoveListener knows a record as.
const void* identityOf(const void* record);

/// The class of the module whose call `fn` is, if any. A RecordFunction has no
/// place for it, so it is valid only in a start callback.
std::string_view moduleClassOf(const at::RecordFunction& fn);

/// A RecordFunction costs as much as recording it does. So while `callback` is
/// the only one that LibTorch has for a Scope, the Scope calls these instead.
struct Shortcut {
  at::RecordFunctionCallback::StartCallback callback = nullptr;
  /// Returns an even address to pass to `end`, or null for no such call.
  void* (*begin)(const Opening& opening) = nullptr;
  void (*end)(void* record) = nullptr;
  /// Puts `callback` back into the list, and returns those for a user scope.
  at::StepCallbacks (*restore)() = nullptr;
};

/// Call it while the library loads.
void setShortcut(const Shortcut& functions);

} // namespace recscope
