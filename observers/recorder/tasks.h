// Following tasks: the interpreter carries a context's innermost scope into the
// tasks and threads that the context hands work to.
#pragma once

#include "interface/interface.h"
#include "observers/shared_scope.h"

namespace recscope::observers {

/// Null while tasks are not followed. The hooks are never freed.
inline std::atomic<const RecscopeTaskHooks*> task_hooks{nullptr};

inline bool followsTasks() {
  return task_hooks.load(std::memory_order_relaxed) != nullptr;
}

/// Returns the scope that was last handed on in the running context, or in the
/// context that this one was copied from, or else null. Call it after
/// currentTask(). It takes no lock.
inline SharedScope* handedScope() {
  const RecscopeTaskHooks* hooks = task_hooks.load(std::memory_order_relaxed);
  return hooks != nullptr ? reinterpret_cast<SharedScope*>(hooks->handed())
                          : nullptr;
}

/// Makes `scope`, which may be null, the parent of the work that the running
/// context starts from now on. There is no need to call this when a scope ends,
/// since an ended scope stands for its parent. Call it with no lock held.
inline void handOn(const SharedScope::Ptr& scope) {
  if (const auto* hooks = task_hooks.load(std::memory_order_relaxed)) {
    hooks->hand_on(reinterpret_cast<RecscopeSharedScope*>(scope.get()));
  }
}

} // namespace recscope::observers
