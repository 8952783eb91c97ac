#include "python/csrc/observers.h"

#include <array>

#include "observers/kinds.h"
#include "python/csrc/convert.h"
#include "python/csrc/event.h"

namespace recscope::python {
namespace {

constexpr const char* kCapsule = "recscope.Observer";

// `function` is borrowed, and must not raise. Python keeps it until it has
// removed the observer.
Observer::Callback toCallback(PyObject* function) {
  if (function == Py_None) {
    return nullptr;
  }
  return [function](const Event& event) {
    const CallIntoPython call;
    const Ref owner(Py_NewRef(function));
    const Ref wrapped(wrapEvent(event));
    const Ref result(
        wrapped ? PyObject_CallOneArg(function, wrapped.get()) : nullptr);
  };
}

Observer* observerIn(PyObject* capsule) {
  return static_cast<Observer*>(PyCapsule_GetPointer(capsule, kCapsule));
}

PyObject* addObserver(PyObject* /*module*/, PyObject* args) {
  PyObject* on_enter = nullptr;
  PyObject* on_exit = nullptr;
  PyObject* kinds = nullptr;
  int inputs = 0;
  double sample = 1;
  if (PyArg_ParseTuple(
          args,
          "OOO!pd",
          &on_enter,
          &on_exit,
          &PyTuple_Type,
          &kinds,
          &inputs,
          &sample) == 0) {
    return nullptr;
  }
  return guarded([&] {
    ObserverOptions options{
        .kinds = {}, .inputs = inputs != 0, .sample = sample};
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(kinds); ++i) {
      const char* name = PyUnicode_AsUTF8(PyTuple_GET_ITEM(kinds, i));
      if (name == nullptr) {
        throw PythonError();
      }
      options.kinds.push_back(observers::kindNamed(name));
    }
    return PyCapsule_New(
        new Observer(
            toCallback(on_enter), toCallback(on_exit), std::move(options)),
        kCapsule,
        [](PyObject* capsule) {
          const Observer* observer = observerIn(capsule);
          withoutGil([&] { delete observer; });
        });
  });
}

PyObject* removeObserver(PyObject* /*module*/, PyObject* capsule) {
  Observer* observer = observerIn(capsule);
  if (observer == nullptr) {
    return nullptr;
  }
  // It waits for callbacks, which may be waiting for the GIL.
  withoutGil([&] { observer->remove(); });
  Py_RETURN_NONE;
}

std::array<PyMethodDef, 3> functions = {{
    {"add_observer", &addObserver, METH_VARARGS, nullptr},
    {"remove_observer", &removeObserver, METH_O, nullptr},
    {},
}};

} // namespace

bool addObservers(PyObject* module) {
  return addEventType(module) &&
      PyModule_AddFunctions(module, functions.data()) == 0;
}

} // namespace recscope::python
