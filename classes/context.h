// Scopes nest within a context: a thread, or an asyncio task. Openers and
// observers meet here, and so need not know each other.
#pragma once

#include <recscope/recscope.h>

#include <atomic>
#include <cstdint>

#include "interface/interface.h"

namespace recscope {

using Task = RecscopeTask;

/// Returns the task that the calling thread is running.
using TaskHook = Task (*)();

void setTaskHook(TaskHook hook);

namespace detail {
extern std::atomic<TaskHook> task_hook;
} // namespace detail

/// May take the GIL, so call it with no lock held.
inline Task currentTask() {
  const TaskHook hook = detail::task_hook.load(std::memory_order_relaxed);
  return hook != nullptr ? hook() : Task();
}

/// Calls `work(context)`. If the thread holds a lock that the job's other
/// threads need in order to run, as Python's GIL is, it lets go meanwhile.
using UnblockHook = void (*)(void (*work)(void*), void* context);

void setUnblockHook(UnblockHook hook);
void callUnblocked(void (*work)(void*), void* context);

/// For long work inside a scope's end. Call it with no lock held.
template <typename Work>
void withoutBlockingTheJob(Work work) {
  callUnblocked([](void* context) { (*static_cast<Work*>(context))(); }, &work);
}

/// How an open scope stops or starts being the parent of new ones.
enum class Move : uint8_t {
  Suspend, // With the scopes open inside it: its generator has yielded.
  Resume, // The reverse, in the caller's context.
  Detach, // Alone and for good: a future will end it.
};

void moveScope(const Scope& scope, Move move);
void moveRecord(const void* record, Move move);

/// `record` is the scope's RecordFunction, or what a Shortcut returned for it.
using MoveListener = void (*)(const void* record, Move move);

/// For good. Call it while the library loads.
void addMoveListener(MoveListener listener);

/// A compiled graph is one autograd node, however many scopes lie inside it. So
/// its forward pass numbers the moments at which its scope changes, and its
/// backward pass says which of these label points its work goes back to.
struct LabelPointListener {
  void (*pass)(int64_t label_point) = [](int64_t) {};
  /// A negative one stands for the start of the graph.
  void (*go_back_to)(int64_t label_point, bool is_rerun) = [](int64_t, bool) {};
};

/// Set it while the library loads.
extern constinit LabelPointListener label_point_listener;

} // namespace recscope
