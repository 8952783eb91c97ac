// recscope.record_function. It talks to CPython directly, because pybind11 or
// torch.ops would each cost several times what the whole of an idle scope does.

#include "python/csrc/label.h"

#include "python/csrc/cheap_method.h"
#include "python/csrc/free_list.h"

namespace recscope::python {
namespace {

extern PyTypeObject label_type;
FreeList<Label> free_labels;

Label* asLabel(PyObject* object) {
  return reinterpret_cast<Label*>(object);
}

// torch.profiler.record_function takes bytes too.
bool isText(PyObject* value) {
  return PyUnicode_Check(value) || PyBytes_Check(value);
}

bool reject(const char* expectation, PyObject* value) {
  PyErr_Format(
      PyExc_TypeError,
      "record_function: %s, not %s",
      expectation,
      value != nullptr ? Py_TYPE(value)->tp_name : "deleted");
  return false;
}

bool checkName(PyObject* name) {
  if (name != nullptr && isText(name)) {
    return true;
  }
  return reject(
      name != nullptr && PyCallable_Check(name) != 0
          ? "write @record_function(\"name\"); the name must be a str"
          : "the name must be a str",
      name);
}

bool checkArgs(PyObject* args) {
  return (args != nullptr && (args == Py_None || isText(args))) ||
      reject("args must be a str or None", args);
}

PyObject* construct(Label* label, PyObject* name, PyObject* args) {
  if (label != nullptr) {
    label->weak_references = nullptr;
    label->name = Py_NewRef(name);
    label->args = Py_NewRef(args);
    new (&label->entries) Entries;
    label->was_entered = false;
  }
  return reinterpret_cast<PyObject*>(label);
}

PyObject*
createLabel(PyTypeObject* type, PyObject* /*args*/, PyObject* /*kwargs*/) {
  const Ref empty(PyUnicode_FromString(""));
  return empty
      ? construct(asLabel(type->tp_alloc(type, 0)), empty.get(), Py_None)
      : nullptr;
}

int setName(PyObject* self, PyObject* name, void* /*closure*/) {
  if (!checkName(name)) {
    return -1;
  }
  Py_SETREF(asLabel(self)->name, Py_NewRef(name));
  return 0;
}

int setArgs(PyObject* self, PyObject* args, void* /*closure*/) {
  if (!checkArgs(args)) {
    return -1;
  }
  Py_SETREF(asLabel(self)->args, Py_NewRef(args));
  return 0;
}

template <PyObject* Label::* Member>
PyObject* get(PyObject* self, void* /*closure*/) {
  return Py_NewRef(asLabel(self)->*Member);
}

int initializeLabel(PyObject* self, PyObject* positional, PyObject* keywords) {
  static std::array<const char*, 3> names = {"name", "args", nullptr};
  PyObject* name = nullptr;
  PyObject* args = Py_None;
  if (PyArg_ParseTupleAndKeywords(
          positional,
          keywords,
          "O|O:record_function",
          const_cast<char**>(names.data()),
          &name,
          &args) == 0) {
    return -1;
  }
  return setName(self, name, nullptr) < 0 ? -1 : setArgs(self, args, nullptr);
}

[[gnu::noinline]] PyObject* createWithKeywords(
    PyObject* const* values,
    Py_ssize_t count,
    PyObject* keywords) {
  const Ref label(createLabel(&label_type, nullptr, nullptr));
  const Ref init(
      label ? PyObject_GetAttrString(label.get(), "__init__") : nullptr);
  const Ref result(
      init ? PyObject_Vectorcall(init.get(), values, count, keywords)
           : nullptr);
  return result ? Py_NewRef(label.get()) : nullptr;
}

// The fast path of the call record_function(...). Subclasses do not inherit it.
PyObject* createFast(
    PyObject* /*type*/,
    PyObject* const* values,
    size_t nargsf,
    PyObject* keywords) {
  const Py_ssize_t count = PyVectorcall_NARGS(nargsf);
  if (keywords != nullptr || count < 1 || count > 2) {
    return createWithKeywords(values, count, keywords);
  }
  PyObject* args = count == 2 ? values[1] : Py_None;
  if (!checkName(values[0]) || !checkArgs(args)) {
    return nullptr;
  }
  return construct(free_labels.allocate(&label_type), values[0], args);
}

void deallocateLabel(PyObject* self) {
  Label* label = asLabel(self);
  if (label->weak_references != nullptr) {
    PyObject_ClearWeakRefs(self);
  }
  label->entries.~Entries();
  Py_DECREF(label->name);
  Py_DECREF(label->args);
  if (Py_TYPE(self) == &label_type) {
    free_labels.free(label);
  } else {
    Py_TYPE(self)->tp_free(self);
  }
}

bool checkCall(
    const char* method,
    Py_ssize_t given,
    Py_ssize_t expected,
    PyObject* keywords) {
  if (keywords != nullptr && PyTuple_GET_SIZE(keywords) != 0) [[unlikely]] {
    PyErr_Format(
        PyExc_TypeError,
        "record_function.%s() takes no keyword arguments",
        method);
    return false;
  }
  if (given != expected) {
    PyErr_Format(
        PyExc_TypeError,
        "record_function.%s takes %zd arguments (%zd given)",
        method,
        expected,
        given);
  }
  return given == expected;
}

bool beginLabel(Label& label) {
  if (plugin.may_be_tracing()) [[unlikely]] {
    Ref trace_exit = traceEntry(label.name, label.args);
    if (!trace_exit) {
      return false;
    }
    if (trace_exit.get() != Py_None) {
      label.entries.add(Scope()).trace_exit = std::move(trace_exit);
      return true;
    }
  }
  // An observer may run Python code that renames the label meanwhile.
  const Ref name_owner(Py_NewRef(label.name));
  const Utf8 name(label.name);
  if (!name) {
    return false;
  }
  if (label.args == Py_None) {
    label.entries.add(Scope(plugin.begin_scope(textOf(*name), {})));
    return true;
  }
  const Ref args_owner(Py_NewRef(label.args));
  const Utf8 args(label.args);
  if (args) {
    label.entries.add(Scope(plugin.begin_scope(textOf(*name), textOf(*args))));
  }
  return static_cast<bool>(args);
}

PyObject* enterLabel(
    PyObject* self,
    PyObject* const* /*values*/,
    Py_ssize_t count,
    PyObject* keywords) {
  try {
    if (!checkCall("__enter__", count, 0, keywords) ||
        !beginLabel(*asLabel(self))) {
      return nullptr;
    }
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
  asLabel(self)->was_entered = true;
  return Py_NewRef(self);
}

PyObject* exitLabel(
    PyObject* self,
    PyObject* const* /*values*/,
    Py_ssize_t count,
    PyObject* keywords) {
  if (!checkCall("__exit__", count, 3, keywords)) {
    return nullptr;
  }
  Entries& entries = asLabel(self)->entries;
  if (entries.endIfAlone()) [[likely]] {
    Py_RETURN_NONE;
  }
  if (auto* entry = entries.ofCaller()) {
    const Entries::Entry ended = entries.take(entry);
    if (ended.trace_exit) [[unlikely]] {
      return PyObject_CallNoArgs(ended.trace_exit.get());
    }
  }
  Py_RETURN_NONE;
}

PyObject*
endOnFuture(PyObject* self, PyObject* positional, PyObject* keywords) {
  static std::array<const char*, 2> names = {"fut", nullptr};
  PyObject* future = nullptr;
  if (PyArg_ParseTupleAndKeywords(
          positional,
          keywords,
          "O:_call_end_callbacks_on_future",
          const_cast<char**>(names.data()),
          &future) == 0) {
    return nullptr;
  }
  const Ref check = importFrom("recscope._labels.future", "check");
  if (!check || !Ref(PyObject_CallOneArg(check.get(), future))) {
    return nullptr;
  }
  const Ref chain = importFrom("recscope._labels.future", "exit_on_completion");
  Label& label = *asLabel(self);
  const Ref heir(
      chain
          ? construct(free_labels.allocate(&label_type), label.name, label.args)
          : nullptr);
  if (!heir) {
    return nullptr;
  }
  auto* entry = label.entries.ofCaller();
  if (!label.was_entered || (entry != nullptr && entry->given_to_future)) {
    PyErr_SetString(
        PyExc_RuntimeError,
        label.was_entered
            ? "_call_end_callbacks_on_future can only be called once."
            : "_call_end_callbacks_on_future needs a scope that was entered.");
    return nullptr;
  }
  if (entry != nullptr) {
    // The scope moves to `heir`, which the future exits. The entry stays
    // behind, empty, for the __exit__ that is still to come.
    entry->given_to_future = true;
    asLabel(heir.get())
        ->entries.add(std::move(entry->scope))
        .scope.move(RecscopeMove::Detach);
  }
  return PyObject_CallFunctionObjArgs(chain.get(), heir.get(), future, nullptr);
}

template <RecscopeMove Kind>
PyObject* move(PyObject* self, PyObject* /*unused*/) {
  if (const auto* entry = asLabel(self)->entries.ofCaller()) {
    entry->scope.move(Kind);
  }
  Py_RETURN_NONE;
}

PyObject* decorate(PyObject* self, PyObject* positional, PyObject* keywords) {
  const Ref function = importFrom("recscope._labels.decorator", "decorate");
  const Ref method(function ? PyMethod_New(function.get(), self) : nullptr);
  return method ? PyObject_Call(method.get(), positional, keywords) : nullptr;
}

PyObject* reduceLabel(PyObject* self, PyObject* /*unused*/) {
  const Ref function = importFrom("recscope._labels.pickling", "reduce");
  return function ? PyObject_CallOneArg(function.get(), self) : nullptr;
}

PyObject* represent(PyObject* self) {
  const Label& label = *asLabel(self);
  return label.args == Py_None
      ? PyUnicode_FromFormat("record_function(%R)", label.name)
      : PyUnicode_FromFormat("record_function(%R, %R)", label.name, label.args);
}

std::array<PyMethodDef, 7> label_methods = {{
    {"__enter__",
     asMethod(&enterLabel),
     METH_FASTCALL | METH_KEYWORDS,
     "Begin a scope."},
    {"__exit__",
     asMethod(&exitLabel),
     METH_FASTCALL | METH_KEYWORDS,
     "End the caller's scope."},
    {"_call_end_callbacks_on_future",
     asMethod(&endOnFuture),
     METH_VARARGS | METH_KEYWORDS,
     "_call_end_callbacks_on_future($self, fut)\n--\n\n"
     "End the open scope when `fut` completes, not when `with` is left.\n\n"
     "Returns a future with the same value or error, which completes after\n"
     "the scope has ended."},
    {"_suspend", &move<RecscopeMove::Suspend>, METH_NOARGS, nullptr},
    {"_resume", &move<RecscopeMove::Resume>, METH_NOARGS, nullptr},
    {"__reduce__", &reduceLabel, METH_NOARGS, nullptr},
    {},
}};

// TorchScript copies this attribute when it takes over a label from Python.
PyObject* scriptState(PyObject* /*self*/, void* /*closure*/) {
  const Ref make = importFrom("recscope._labels.tracing", "new_script_state");
  return make ? PyObject_CallNoArgs(make.get()) : nullptr;
}

std::array<PyGetSetDef, 4> attributes = {{
    {"_script_state", &scriptState, nullptr, nullptr, nullptr},
    {"name", &get<&Label::name>, &setName, "The scope's name.", nullptr},
    {"args", &get<&Label::args>, &setArgs, "Free text, or None.", nullptr},
    {},
}};

PyTypeObject label_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope.record_function",
    .tp_basicsize = sizeof(Label),
    .tp_dealloc = &deallocateLabel,
    .tp_repr = &represent,
    .tp_call = &decorate,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_doc =
        "record_function(name, args=None)\n--\n\n"
        "Label a block, with `with`, or each call of a function, as a\n"
        "decorator. A cheaper stand-in for torch.profiler.record_function.",
    .tp_weaklistoffset = sizeof(PyObject),
    .tp_methods = label_methods.data(),
    .tp_getset = attributes.data(),
    .tp_init = &initializeLabel,
    .tp_new = &createLabel,
    .tp_vectorcall = &createFast,
};

} // namespace

Label* labelIn(PyObject* object) {
  return PyObject_TypeCheck(object, &label_type) != 0 ? asLabel(object)
                                                      : nullptr;
}

Ref traceEntry(PyObject* name, PyObject* args) {
  const Ref trace = importFrom("recscope._labels.tracing", "trace_entry");
  return Ref(!trace ? nullptr : orWaitForExit([&] {
    return PyObject_CallFunctionObjArgs(trace.get(), name, args, nullptr);
  }));
}

bool addLabelType(PyObject* module) {
  static const bool ready = PyType_Ready(&label_type) == 0 &&
      makeCheapToBind(&label_type, "__enter__") &&
      makeCheapToBind(&label_type, "__exit__");
  return ready && PyModule_AddType(module, &label_type) == 0;
}

} // namespace recscope::python
