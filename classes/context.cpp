#include "classes/context.h"

#include <vector>

#include "classes/scope_start.h"

namespace recscope {
namespace {

std::vector<MoveListener>& listeners() {
  // Leaked on purpose: generators may still run as the process exits.
  static auto& all = *new std::vector<MoveListener>;
  return all;
}

std::atomic<UnblockHook> unblock_hook{nullptr};

} // namespace

std::atomic<TaskHook> detail::task_hook{nullptr};

constinit LabelPointListener label_point_listener;

void setTaskHook(TaskHook hook) {
  detail::task_hook.store(hook, std::memory_order_relaxed);
}

void setUnblockHook(UnblockHook hook) {
  unblock_hook.store(hook, std::memory_order_relaxed);
}

void callUnblocked(void (*work)(void*), void* context) {
  if (const UnblockHook hook = unblock_hook.load(std::memory_order_relaxed)) {
    hook(work, context);
  } else {
    work(context);
  }
}

void addMoveListener(MoveListener listener) {
  listeners().push_back(listener);
}

void moveRecord(const void* record, Move move) {
  if (record != nullptr) {
    for (const MoveListener listener : listeners()) {
      listener(identityOf(record), move);
    }
  }
}

void moveScope(const Scope& scope, Move move) {
  moveRecord(scope.record_, move);
}

} // namespace recscope
