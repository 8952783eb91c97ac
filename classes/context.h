// Scopes nest within a context: a thread, or an asyncio task. The code that
// opens scopes and the code that observes them both use the hooks in this file,
// so neither depends on the other.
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

/// This may take the GIL, so call it with no lock held.
inline Task currentTask() {
  const TaskHook hook = detail::task_hook.load(std::memory_order_relaxed);
  return hook != nullptr ? hook() : Task();
}

/// Calls `work(context)`. If the thread holds a lock that the job's other
/// threads need in order to run, such as Python's GIL, the hook releases that
/// lock during the call.
using UnblockHook = void (*)(void (*work)(void*), void* context);

void setUnblockHook(UnblockHook hook);
void callUnblocked(void (*work)(void*), void* context);

/// Runs `work` through the UnblockHook, so that long work at the end of a scope
/// does not stall the job's other threads. Call it with no lock held.
template <typename Work>
void withoutBlockingTheJob(Work work) {
  callUnblocked([](void* context) { (*static_cast<Work*>(context))(); }, &work);
}

/// How an open scope stops or starts being the parent of new ones.
enum class Move : uint8_t {
  // Its generator has yielded. The scopes open inside it are suspended too.
  Suspend,
  Resume, // Undoes Suspend, in the caller's context.
  // This scope alone stops being a parent, permanently. A future will end it.
  Detach,
};

void moveScope(const Scope& scope, Move move);
void moveRecord(const void* record, Move move);

/// `record` is the scope's RecordFunction, or what a Shortcut returned for it.
using MoveListener = void (*)(const void* record, Move move);

/// Adds a listener, which cannot be removed. Call it while the library loads.
void addMoveListener(MoveListener listener);

/// A compiled graph is one autograd node, however many scopes lie inside it. So
/// its forward pass calls `pass` at each "label point", a numbered place at
/// which its scope changes. Its backward pass calls `go_back_to` with the label
/// point whose scope caused the work that follows.
struct LabelPointListener {
  void (*pass)(int64_t label_point) = [](int64_t) {};
  /// A negative `label_point` stands for the start of the graph.
  void (*go_back_to)(int64_t label_point, bool is_rerun) = [](int64_t, bool) {};
};

/// Set it while the library loads.
extern constinit LabelPointListener label_point_listener;

} // namespace recscope
