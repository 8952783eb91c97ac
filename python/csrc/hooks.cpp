#include "python/csrc/hooks.h"

#include "python/csrc/plugin.h"

namespace recscope::python {
namespace {

PyObject* find_task = nullptr; // Returns the running task's id, or 0.

// Every step of a task enters its contextvars.Context, so the task can only
// have changed if the thread's context has.
struct Known {
  uint64_t thread_state_id = 0;
  uint64_t context_version = 0;
  const void* task = nullptr;
};
thread_local Known known;

[[gnu::noinline]] void askPython(const PyThreadState& thread) {
  // First, in case the Python that runs now opens a scope.
  known = {.thread_state_id = thread.id, .context_version = thread.context_ver};
  const CallIntoPython call;
  const Ref task(PyObject_CallNoArgs(find_task));
  known = {
      .thread_state_id = thread.id,
      .context_version = thread.context_ver,
      .task = task ? PyLong_AsVoidPtr(task.get()) : nullptr};
}

// The caller may or may not hold the GIL. Only it changes the fields read here.
RecscopeTask runningTask() {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  if (thread == nullptr || thread->context == nullptr) {
    return {};
  }
  if (known.context_version != thread->context_ver ||
      known.thread_state_id != thread->id) {
    askPython(*thread);
  }
  return {
      .id = known.task,
      .step = known.task != nullptr ? known.context_version : 0};
}

void callWithoutGil(void (*work)(void*), void* context) {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  std::optional<WithoutGil> released;
  if (thread != nullptr && thread == _PyThreadState_UncheckedGet()) {
    released.emplace();
  }
  work(context);
}

} // namespace

void setHooks(PyObject* finder) {
  find_task = Py_NewRef(finder); // Never released: a thread may be calling it.
  plugin.set_task_hook(&runningTask);
  plugin.set_unblock_hook(&callWithoutGil);
}

void removeHooks() {
  plugin.set_task_hook(nullptr);
  plugin.set_unblock_hook(nullptr);
}

} // namespace recscope::python
