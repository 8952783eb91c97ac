#include "classes/context.h"

#include <vector>

#include "classes/shortcut.h"

namespace recscope {
namespace {

std::vector<MoveListener>& listeners() {
  // Leaked on purpose: generators may still run as the process exits.
  static auto& all = *new std::vector<MoveListener>;
  return all;
}

} // namespace

std::atomic<TaskHook> detail::task_hook{nullptr};

void setTaskHook(TaskHook hook) {
  detail::task_hook.store(hook, std::memory_order_relaxed);
}

void addMoveListener(MoveListener listener) {
  listeners().push_back(listener);
}

void moveScope(const Scope& scope, Move move) {
  if (scope.record_ != nullptr) {
    for (const MoveListener listener : listeners()) {
      listener(identityOf(scope.record_), move);
    }
  }
}

} // namespace recscope
