#include "python/csrc/wrappers.h"

#include <array>

#include "python/csrc/hooks.h"
#include "python/csrc/plugin.h"

namespace recscope::python {
namespace {

struct EndHiddenFrame {
  void operator()(RecscopeHiddenFrame* frame) const {
    plugin.end_hidden_frame(frame);
  }
};

using HiddenFrame = std::unique_ptr<RecscopeHiddenFrame, EndHiddenFrame>;

// Calls the second of `values` with those that follow it.
PyObject*
callSecond(PyObject* const* values, Py_ssize_t count, PyObject* keywords) {
  return orWaitForExit([&] {
    return PyObject_Vectorcall(values[1], values + 2, count - 2, keywords);
  });
}

// rerun(origin, function, *args, **kwargs)
PyObject* rerun(
    PyObject* /*module*/,
    PyObject* const* values,
    Py_ssize_t count,
    PyObject* keywords) {
  if (count < 2 || !PyLong_Check(values[0])) {
    return PyErr_Format(PyExc_TypeError, "expected an origin and a function");
  }
  const HiddenFrame frame(plugin.begin_hidden_frame(
      RecscopeFrameKind::Rerun, PyLong_AsUnsignedLongLongMask(values[0])));
  return callSecond(values, count, keywords);
}

// call_under(scope, function, *args, **kwargs), where `scope` is a value of the
// variable that follows tasks.
PyObject* callUnder(
    PyObject* /*module*/,
    PyObject* const* values,
    Py_ssize_t count,
    PyObject* keywords) {
  if (count < 2) {
    return PyErr_Format(PyExc_TypeError, "expected a scope and a function");
  }
  const Ref before = exchangeHanded(values[0]);
  HiddenFrame work(
      values[0] == Py_None
          ? nullptr
          : plugin.begin_hidden_frame(RecscopeFrameKind::HandedWork, 0));
  PyObject* result = callSecond(values, count, keywords);
  work.reset();
  const CallIntoPython keeps_the_error;
  exchangeHanded(before.get());
  return result;
}

// call_then(after, function, ...) calls the function, and then `after` with the
// same arguments.
PyObject* callThen(
    PyObject* /*module*/,
    PyObject* const* values,
    Py_ssize_t count,
    PyObject* keywords) {
  if (count < 2) {
    return PyErr_Format(PyExc_TypeError, "expected two functions");
  }
  Ref result(callSecond(values, count, keywords));
  const Ref done(!result ? nullptr : orWaitForExit([&] {
    return PyObject_Vectorcall(values[0], values + 2, count - 2, keywords);
  }));
  return done ? result.release() : nullptr;
}

// Wraps a function so that each of its calls is a phase. It forwards attributes
// to the function, even __class__, so that `inspect` and `mock` take it for the
// function itself.
struct InPhase {
  PyObject base;
  PyObject* function;
  PyObject* weak_references;
  RecscopePhase phase;
  // The identity of the optimizer whose step the function is, or 0.
  uint64_t optimizer;
};

InPhase& inPhase(PyObject* self) {
  return *reinterpret_cast<InPhase*>(self);
}

HiddenFrame hiddenFrameFor(RecscopePhase phase) {
  // A compiler runs backward passes too, to trace them.
  if ((phase == RecscopePhase::Backward || phase == RecscopePhase::Gradient) &&
      !plugin.is_making_graph()) {
    return HiddenFrame(
        plugin.begin_hidden_frame(RecscopeFrameKind::BackwardPass, 0));
  }
  return HiddenFrame(
      phase == RecscopePhase::Communication
          ? plugin.begin_hidden_frame(RecscopeFrameKind::Communication, 0)
          : nullptr);
}

// The engine's run_backward takes `accumulate_grad` as its seventh argument
// after `self`.
bool accumulatesGradients(PyObject* args, PyObject* keywords) {
  constexpr Py_ssize_t kPlace = 7;
  if (PyTuple_GET_SIZE(args) > kPlace) {
    return PyTuple_GET_ITEM(args, kPlace) == Py_True;
  }
  return keywords != nullptr &&
      PyDict_GetItemString(keywords, "accumulate_grad") == Py_True;
}

PyObject* callWrapper(PyObject* self, PyObject* args, PyObject* keywords) {
  RecscopePhase phase = inPhase(self).phase;
  if (phase == RecscopePhase::Backward &&
      !accumulatesGradients(args, keywords)) {
    phase = RecscopePhase::Gradient;
  }
  const uint64_t token = plugin.begin_phase(phase);
  HiddenFrame frame = hiddenFrameFor(phase);
  PyObject* result = orWaitForExit(
      [&] { return PyObject_Call(inPhase(self).function, args, keywords); });
  frame.reset();
  if (inPhase(self).optimizer != 0) {
    plugin.note_optimizer(inPhase(self).optimizer);
  } else if (
      phase == RecscopePhase::OptimizerStep && PyTuple_GET_SIZE(args) > 1) {
    // The function is a gradient scaler's method, whose first argument after
    // `self` is the optimizer.
    plugin.note_optimizer(
        reinterpret_cast<uintptr_t>(PyTuple_GET_ITEM(args, 1)));
  }
  if (token != 0) {
    plugin.end_phase(token, /*has_raised=*/result == nullptr);
  }
  return result;
}

PyObject*
createWrapper(PyTypeObject* type, PyObject* args, PyObject* /*keywords*/) {
  unsigned char phase = 0;
  PyObject* function = nullptr;
  unsigned long long optimizer = 0;
  if (PyArg_ParseTuple(args, "bO|K", &phase, &function, &optimizer) == 0) {
    return nullptr;
  }
  PyObject* self = type->tp_alloc(type, 0);
  if (self != nullptr) {
    inPhase(self).phase = static_cast<RecscopePhase>(phase);
    inPhase(self).function = Py_NewRef(function);
    inPhase(self).optimizer = optimizer;
  }
  return self;
}

void deallocateWrapper(PyObject* self) {
  PyObject_ClearWeakRefs(self);
  Py_DECREF(inPhase(self).function);
  Py_TYPE(self)->tp_free(self);
}

PyObject* bindWrapper(PyObject* self, PyObject* instance, PyObject* /*type*/) {
  return instance == nullptr || instance == Py_None
      ? Py_NewRef(self)
      : PyMethod_New(self, instance);
}

PyObject* getWrapperAttribute(PyObject* self, PyObject* name) {
  for (const char* own :
       {"__call__", "__get__", "__reduce__", "__reduce_ex__"}) {
    if (PyUnicode_CompareWithASCIIString(name, own) == 0) {
      return PyObject_GenericGetAttr(self, name);
    }
  }
  return PyObject_GetAttr(inPhase(self).function, name);
}

// A wrapper is pickled and copied by its name, as a function is.
PyObject* reduceWrapper(PyObject* self, PyObject* /*protocol*/) {
  PyObject* function = inPhase(self).function;
  return PyFunction_Check(function)
      ? PyObject_GetAttrString(function, "__qualname__")
      : PyObject_CallMethod(function, "__reduce__", nullptr);
}

std::array<PyMethodDef, 3> wrapper_methods = {{
    {"__reduce__", &reduceWrapper, METH_NOARGS, nullptr},
    {"__reduce_ex__", &reduceWrapper, METH_O, nullptr},
    {},
}};

PyTypeObject in_phase_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope._C.InPhase",
    .tp_basicsize = sizeof(InPhase),
    .tp_dealloc = &deallocateWrapper,
    .tp_repr =
        [](PyObject* self) { return PyObject_Repr(inPhase(self).function); },
    .tp_call = &callWrapper,
    .tp_getattro = &getWrapperAttribute,
    .tp_setattro =
        [](PyObject* self, PyObject* name, PyObject* value) {
          return PyObject_SetAttr(inPhase(self).function, name, value);
        },
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_weaklistoffset = offsetof(InPhase, weak_references),
    .tp_methods = wrapper_methods.data(),
    .tp_descr_get = &bindWrapper,
    .tp_new = &createWrapper,
};

// Wraps `callable` in an instancemethod, which is how pybind11 keeps a method
// in its class.
PyObject* asPybindMethod(PyObject* /*module*/, PyObject* callable) {
  return PyInstanceMethod_New(callable);
}

// Sets an attribute of a class that is written in C, where setattr would
// refuse.
PyObject* setOnNativeClass(PyObject* /*module*/, PyObject* args) {
  PyTypeObject* type = nullptr;
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  if (PyArg_ParseTuple(args, "O!UO", &PyType_Type, &type, &name, &value) == 0 ||
      PyDict_SetItem(type->tp_dict, name, value) != 0) {
    return nullptr;
  }
  PyType_Modified(type);
  Py_RETURN_NONE;
}

std::array<PyMethodDef, 6> wrapper_functions = {{
    {"set_on_native_class", &setOnNativeClass, METH_VARARGS, nullptr},
    {"rerun", asMethod(&rerun), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {"call_under",
     asMethod(&callUnder),
     METH_FASTCALL | METH_KEYWORDS,
     nullptr},
    {"call_then", asMethod(&callThen), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {"as_method", &asPybindMethod, METH_O, nullptr},
    {},
}};

} // namespace

bool addWrappers(PyObject* module) {
  return PyModule_AddType(module, &in_phase_type) == 0 &&
      PyModule_AddFunctions(module, wrapper_functions.data()) == 0;
}

} // namespace recscope::python
