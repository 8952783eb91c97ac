#include "python/csrc/tasks.h"

#include <array>

#include "classes/context.h"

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

C10_NOINLINE void askPython(const PyThreadState& thread) {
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
Task runningTask() {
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

PyObject* setTaskFinder(PyObject* /*module*/, PyObject* finder) {
  if (finder != Py_None) {
    find_task =
        Py_NewRef(finder); // Never released: a thread may be about to call it.
  }
  setTaskHook(finder == Py_None ? nullptr : &runningTask);
  Py_RETURN_NONE;
}

std::array<PyMethodDef, 2> functions = {{
    {"set_task_finder", &setTaskFinder, METH_O, nullptr},
    {},
}};

} // namespace

bool addTasks(PyObject* module) {
  return PyModule_AddFunctions(module, functions.data()) == 0;
}

} // namespace recscope::python
