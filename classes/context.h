// Scopes nest within a context: a thread, or an asyncio task. Openers and
// observers meet here, and so need not know each other.
#pragma once

#include <recscope/recscope.h>

#include <atomic>
#include <cstdint>

namespace recscope {

/// Identifies the task that the calling thread is running, by an address that
/// is unique while the task lives, or returns null if it is running none.
using TaskHook = const void* (*)();

RECSCOPE_API void setTaskHook(TaskHook hook);

namespace detail {
extern std::atomic<TaskHook> task_hook;
} // namespace detail

/// May take the GIL, so call it with no lock held.
inline const void* currentTask() {
  const TaskHook hook = detail::task_hook.load(std::memory_order_relaxed);
  return hook != nullptr ? hook() : nullptr;
}

/// How an open scope stops or starts being the parent of new ones.
enum class Move : uint8_t {
  Suspend, // With the scopes open inside it: its generator has yielded.
  Resume, // The reverse, in the caller's context.
  Detach, // Alone and for good: a future will end it.
};

RECSCOPE_API void moveScope(const Scope& scope, Move move);

/// `record` is the scope's RecordFunction, or what a Shortcut returned for it.
using MoveListener = void (*)(const void* record, Move move);

/// For good. Call it while the library loads.
void addMoveListener(MoveListener listener);

} // namespace recscope
