#include "python/csrc/hooks.h"

#include <array>
#include <atomic>

#include "python/csrc/lines.h"
#include "python/csrc/plugin.h"

namespace recscope::python {
namespace {

PyObject* find_task = nullptr; // Returns the running task's id, or 0.

// Caches the task that this thread is running. Every step of a task enters its
// contextvars.Context, and every greenlet has its own, so the task can only
// have changed if the thread's context has.
struct Known {
  uint64_t thread_state_id = 0;
  uint64_t context_version = 0;
  const void* task = nullptr;
};
thread_local Known known;

// The task that was last seen in a context. guessTask uses it, since that
// function may not take the GIL to ask Python.
struct Seen {
  std::atomic<const PyObject*> context;
  std::atomic<const void*> task;
};

Seen& seenIn(const PyObject* context) {
  // The size is a prime, so that aligned addresses spread over all the slots.
  static std::array<Seen, 4093> all;
  return all[reinterpret_cast<uintptr_t>(context) % all.size()];
}

bool isKnown(const PyThreadState& thread) {
  return known.context_version == thread.context_ver &&
      known.thread_state_id == thread.id;
}

struct Release {
  void operator()(RecscopeSharedScope* scope) const {
    plugin.release_shared(scope);
  }
};

// The ContextVar that carries a scope into new tasks and thread pools. Its
// value is None, or a capsule that owns the scope. The pointer is null until
// tasks are first followed.
PyObject* handed_variable = nullptr;
// Caches that variable's scope for the context in `known`, so that reading it
// needs no GIL.
thread_local std::unique_ptr<RecscopeSharedScope, Release> handed;

RecscopeSharedScope* scopeIn(PyObject* value) {
  return PyCapsule_CheckExact(value)
      ? static_cast<RecscopeSharedScope*>(PyCapsule_GetPointer(value, nullptr))
      : nullptr;
}

void noteHanded(RecscopeSharedScope* scope) {
  if (scope != nullptr) {
    plugin.retain_shared(scope);
  }
  handed.reset(scope);
}

Ref readHanded() {
  PyObject* value = nullptr;
  PyContextVar_Get(handed_variable, Py_None, &value);
  return Ref(value != nullptr ? value : Py_NewRef(Py_None));
}

void writeHanded(PyObject* value) {
  const Ref token(PyContextVar_Set(handed_variable, value));
  noteHanded(scopeIn(value));
}

[[gnu::noinline]] void askPython(const PyThreadState& thread) {
  // The cache is marked as current first, so that this does not recurse if the
  // Python code below opens a scope.
  known = {.thread_state_id = thread.id, .context_version = thread.context_ver};
  const CallIntoPython call;
  const Ref task(PyObject_CallNoArgs(find_task));
  known = {
      .thread_state_id = thread.id,
      .context_version = thread.context_ver,
      .task = task ? PyLong_AsVoidPtr(task.get()) : nullptr};
  Seen& seen = seenIn(thread.context);
  seen.task.store(known.task, std::memory_order_relaxed);
  seen.context.store(thread.context, std::memory_order_relaxed);
  if (handed_variable != nullptr) {
    noteHanded(scopeIn(readHanded().get()));
  }
}

// A greenlet's context is null until it is used, so a thread that has switched
// contexts counts even while it has none.
bool mayRunTasks(const PyThreadState* thread) {
  return thread != nullptr &&
      (thread->context != nullptr || thread->context_ver > 1);
}

// The caller need not hold the GIL, since only the calling thread changes the
// fields that are read here.
RecscopeTask runningTask() {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  if (!mayRunTasks(thread)) {
    return {};
  }
  if (!isKnown(*thread)) {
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

RecscopeSharedScope* handedScope() {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  return thread != nullptr && thread->context != nullptr ? handed.get()
                                                         : nullptr;
}

void handOn(RecscopeSharedScope* scope) {
  if (PyGILState_GetThisThreadState() == nullptr) {
    return; // Python does not run on this thread.
  }
  const CallIntoPython call;
  if (scope == nullptr) {
    writeHanded(Py_None);
    return;
  }
  const auto release = [](PyObject* self) { Release()(scopeIn(self)); };
  if (const Ref capsule{PyCapsule_New(scope, nullptr, release)}) {
    plugin.retain_shared(scope);
    writeHanded(capsule.get());
  }
}

const void* guessTask(bool* is_sure) {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  if (!mayRunTasks(thread)) {
    return nullptr;
  }
  if (isKnown(*thread)) {
    return known.task;
  }
  *is_sure = false;
  const Seen& seen = seenIn(thread->context);
  return thread->context != nullptr && seen.context == thread->context
      ? seen.task.load()
      : nullptr;
}

constexpr RecscopeTaskHooks kTaskHooks{&handedScope, &handOn};
constexpr RecscopeLocator kLocator{&identifyLine, &describeLine, &guessTask};

} // namespace

void followTasks(PyObject* variable) {
  if (variable != nullptr) {
    // The old variable is never released, since another thread may still be
    // reading it.
    handed_variable = Py_NewRef(variable);
  }
  plugin.follow_tasks(variable != nullptr ? &kTaskHooks : nullptr);
}

Ref exchangeHanded(PyObject* value) {
  Ref before = readHanded();
  writeHanded(value);
  return before;
}

void setHooks(PyObject* finder) {
  find_task = Py_NewRef(finder); // Never released: a thread may be calling it.
  plugin.set_task_hook(&runningTask);
  plugin.set_locator(&kLocator);
  plugin.set_unblock_hook(&callWithoutGil);
}

void removeHooks() {
  plugin.follow_tasks(nullptr);
  plugin.set_task_hook(nullptr);
  plugin.set_locator(nullptr);
  plugin.set_unblock_hook(nullptr);
}

} // namespace recscope::python
