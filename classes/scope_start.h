// Begins and ends the record that a Scope holds. A record is an
// at::RecordFunction or a pointer from the Shortcut, and is null if nothing
// observes the scope.
#pragma once

#include <ATen/record_function.h>
#include <recscope/recscope.h>

#include <atomic>
#include <string_view>

namespace recscope {

/// The arguments with which a scope begins. A view whose data is null is
/// absent.
struct ScopeStart {
  std::string_view name;
  std::string_view args;
  std::string_view module_class;
};

/// The recorder sets this before it temporarily takes the Shortcut's callback
/// out of LibTorch's list. While it is set, a scope that does not find the
/// callback in the list must call Shortcut::restore.
extern constinit std::atomic<bool> may_be_withdrawn;

/// The slow path of beginRecord. `callbacks` are LibTorch's callbacks for a
/// user scope.
void* beginObserved(at::StepCallbacks&& callbacks, const ScopeStart& opening);

C10_ALWAYS_INLINE void* beginRecord(
    std::string_view name,
    std::string_view args,
    std::string_view module_class) {
  // getStepCallbacks is measurably cheaper than getStepCallbacksUnlessEmpty,
  // even when there are no callbacks.
  auto callbacks = at::getStepCallbacks(at::RecordScope::USER_SCOPE);
  return callbacks.empty() && !may_be_withdrawn.load(std::memory_order_acquire)
      ? nullptr
      : beginObserved(std::move(callbacks), {name, args, module_class});
}

/// `record` must not be null.
void endRecord(void* record) noexcept;

/// Returns a Scope that takes ownership of `record`, which may be null.
Scope ownerOf(void* record) noexcept;

/// Returns the address by which a MoveListener knows `record`. That is the
/// record without the tag that marks it as the Shortcut's.
const void* identityOf(const void* record);

/// Returns the module's class if `fn` is a module's call, and is otherwise
/// empty. A RecordFunction has no field for the class, so this works only
/// inside a start callback.
std::string_view moduleClassOf(const at::RecordFunction& fn);

/// Building a RecordFunction costs as much as recording the scope does. So
/// while `callback` is LibTorch's only callback for user scopes, a Scope builds
/// none, and calls `begin` and `end` directly.
struct Shortcut {
  at::RecordFunctionCallback::StartCallback callback = nullptr;
  /// Returns an even address to pass to `end`, or null if `end` is not to be
  /// called.
  void* (*begin)(const ScopeStart& opening) = nullptr;
  void (*end)(void* record) = nullptr;
  /// Puts `callback` back into LibTorch's list, and returns the callbacks for a
  /// user scope.
  at::StepCallbacks (*restore)() = nullptr;
};

/// Call it while the library loads.
void setShortcut(const Shortcut& functions);

} // namespace recscope
