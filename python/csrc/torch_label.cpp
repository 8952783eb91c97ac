#include "python/csrc/torch_label.h"

#include <vector>

#include "python/csrc/cheap_method.h"
#include "python/csrc/free_list.h"
#include "python/csrc/plugin.h"

namespace recscope::python {
namespace {

py::object intern(const char* text) {
  return py::reinterpret_steal<py::object>(PyUnicode_InternFromString(text));
}

// The original methods of PyTorch's class, and the fields of Stock in
// _labels/torch_labels.py, which describes them.
struct Stock {
  py::object init;
  py::object enter;
  py::object exit;
  std::vector<std::pair<py::object, py::object>> attributes;
  py::object globals;
  py::object needs_operators;
  py::object take_handle;
  py::object ended_handle;

  py::object name = intern("name");
  py::object args = intern("args");
  py::object record = intern("record");
  py::object ends_on_exit = intern("run_callbacks_on_exit");
  py::object is_profiling = intern("_is_profiler_enabled");
};

// Leaked on purpose: labels are used until the interpreter is gone.
const Stock* stock = nullptr;

// An open label holds one of these in its attribute `record`, in place of
// PyTorch's handle, until someone reads that attribute. Like a handle, it ends
// the scope when it is dropped.
struct OpenScope {
  PyObject base;
  Scope scope;
};

// Both are guarded by the GIL.
FreeList<OpenScope> free_open_scopes;
size_t num_open_scopes = 0;

void deallocateOpenScope(PyObject* object) {
  auto* open = reinterpret_cast<OpenScope*>(object);
  // The scope ends last, since its observers may run Python.
  const Scope ending = std::move(open->scope);
  --num_open_scopes;
  free_open_scopes.free(open);
}

PyTypeObject open_scope_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope._C.open_scope",
    .tp_basicsize = sizeof(OpenScope),
    .tp_dealloc = &deallocateOpenScope,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};

Scope* openScopeIn(PyObject* record) {
  return record != nullptr && Py_TYPE(record) == &open_scope_type
      ? &reinterpret_cast<OpenScope*>(record)->scope
      : nullptr;
}

// A label's __dict__. It converts to false if there was an error, so test it
// before use.
class Attributes {
 public:
  explicit Attributes(PyObject* label)
      : dict_(PyObject_GenericGetDict(label, nullptr)) {}

  explicit operator bool() const {
    return dict_ != nullptr;
  }

  // Returns a borrowed reference, or null with no error set if the key is
  // missing.
  PyObject* get(py::handle key) const {
    return PyDict_GetItemWithError(dict_.get(), key.ptr());
  }

  bool set(py::handle key, PyObject* value) const {
    return (value != nullptr ? PyDict_SetItem(dict_.get(), key.ptr(), value)
                             : PyDict_DelItem(dict_.get(), key.ptr())) == 0;
  }

 private:
  Ref dict_;
};

PyObject* callStock(
    py::handle function,
    PyObject* self,
    PyObject* const* values,
    Py_ssize_t count,
    PyObject* keywords = nullptr) {
  const Ref method(PyMethod_New(function.ptr(), self));
  return !method ? nullptr : orWaitForExit([&] {
    return PyObject_Vectorcall(method.get(), values, count, keywords);
  });
}

PyObject* initializeTorchLabel(
    PyObject* self,
    PyObject* const* values,
    Py_ssize_t count,
    PyObject* keywords) {
  const Py_ssize_t total =
      count + (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0);
  bool is_usual = total == 1 || total == 2;
  for (Py_ssize_t i = count; i < total && is_usual; ++i) {
    is_usual = PyTuple_GET_ITEM(keywords, i - count) ==
        (i == 0 ? stock->name : stock->args).ptr();
  }
  if (!is_usual) {
    return callStock(stock->init, self, values, count, keywords);
  }
  const Attributes attributes(self);
  if (!attributes || !attributes.set(stock->name, values[0]) ||
      !attributes.set(stock->args, total == 2 ? values[1] : Py_None)) {
    return nullptr;
  }
  for (const auto& [key, value] : stock->attributes) {
    if (!attributes.set(key, value.ptr())) {
      return nullptr;
    }
  }
  Py_RETURN_NONE;
}

// Returns the UTF-8 of `text`. The result is absent unless `text` is a str that
// PyTorch's operator would accept.
RecscopeText borrowText(PyObject* text) {
  if (text == nullptr || !PyUnicode_Check(text)) {
    return {};
  }
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text, &size);
  if (data == nullptr) {
    PyErr_Clear();
    return {};
  }
  return {data, static_cast<size_t>(size)};
}

// Returns 1 if a tracer, a dispatch mode or torch.profiler must see the
// operators that PyTorch's own methods call, 0 if none must, and -1 with an
// error set on failure.
int needsOperators() {
  if (plugin.may_be_tracing()) [[unlikely]] {
    if (plugin.is_making_graph()) {
      return 1;
    }
    const Ref answer(orWaitForExit(
        [] { return PyObject_CallNoArgs(stock->needs_operators.ptr()); }));
    return answer ? PyObject_IsTrue(answer.get()) : -1;
  }
  return static_cast<int>(
      PyDict_GetItemWithError(
          stock->globals.ptr(), stock->is_profiling.ptr()) != Py_False);
}

PyObject* enterTorchLabel(
    PyObject* self,
    PyObject* const* values,
    Py_ssize_t count,
    PyObject* keywords) {
  const int needs_operators = needsOperators();
  const Attributes attributes(self);
  if (needs_operators < 0 || !attributes) {
    return nullptr;
  }
  // These references are owned, since an observer may run Python code that
  // renames the label.
  const Ref name(Py_XNewRef(attributes.get(stock->name)));
  const Ref args(Py_XNewRef(attributes.get(stock->args)));
  const RecscopeText name_text = borrowText(name.get());
  const RecscopeText args_text = borrowText(args.get());
  if (needs_operators != 0 || count != 0 || keywords != nullptr ||
      name_text.data == nullptr ||
      (args_text.data == nullptr && args.get() != Py_None)) [[unlikely]] {
    return callStock(stock->enter, self, values, count, keywords);
  }
  Scope scope(plugin.begin_scope(name_text, args_text));
  OpenScope* open = free_open_scopes.allocate(&open_scope_type);
  if (open == nullptr) {
    return nullptr;
  }
  new (&open->scope) Scope(std::move(scope));
  ++num_open_scopes;
  const Ref record(&open->base);
  return attributes.set(stock->record, record.get()) ? Py_NewRef(self)
                                                     : nullptr;
}

PyObject* exitTorchLabel(
    PyObject* self,
    PyObject* const* values,
    Py_ssize_t count,
    PyObject* keywords) {
  const Attributes attributes(self);
  if (!attributes) {
    return nullptr;
  }
  Scope* scope = openScopeIn(attributes.get(stock->record));
  if (scope == nullptr || count != 3 || keywords != nullptr ||
      attributes.get(stock->ends_on_exit) != Py_True) [[unlikely]] {
    return callStock(stock->exit, self, values, count, keywords);
  }
  const Scope ending = std::move(*scope);
  return attributes.set(stock->record, stock->ended_handle.ptr())
      ? Py_NewRef(Py_None)
      : nullptr;
}

PyObject* getRecord(PyObject* self, void* /*closure*/) {
  const Attributes attributes(self);
  if (!attributes) {
    return nullptr;
  }
  PyObject* record = attributes.get(stock->record);
  if (record == nullptr) {
    return PyErr_Format(
        PyExc_AttributeError,
        "'%s' object has no attribute 'record'",
        Py_TYPE(self)->tp_name);
  }
  Scope* scope = openScopeIn(record);
  if (scope == nullptr) {
    return Py_NewRef(record);
  }
  plugin.offer_scope(scope->release());
  Ref handle(orWaitForExit(
      [&] { return PyObject_CallOneArg(stock->take_handle.ptr(), self); }));
  return handle && attributes.set(stock->record, handle.get())
      ? handle.release()
      : nullptr;
}

int setRecord(PyObject* self, PyObject* value, void* /*closure*/) {
  const Attributes attributes(self);
  if (attributes && value == nullptr &&
      attributes.get(stock->record) == nullptr) {
    PyErr_SetString(PyExc_AttributeError, "record");
    return -1;
  }
  return attributes && attributes.set(stock->record, value) ? 0 : -1;
}

PyGetSetDef record_attribute = {"record", &getRecord, &setRecord};

py::object owned(PyObject* object) {
  if (object == nullptr) {
    throw py::error_already_set();
  }
  return py::reinterpret_steal<py::object>(object);
}

py::dict makeReplacements(py::handle given) {
  if (PyType_Ready(&open_scope_type) < 0) {
    throw py::error_already_set();
  }
  const py::object owner = given.attr("owner");
  auto made = std::make_unique<Stock>(Stock{
      .init = owner.attr("__init__"),
      .enter = owner.attr("__enter__"),
      .exit = owner.attr("__exit__"),
      .attributes = {},
      .globals = given.attr("globals"),
      .needs_operators = given.attr("needs_operators"),
      .take_handle = given.attr("take_handle"),
      .ended_handle = given.attr("ended_handle")});
  for (const auto [key, value] : py::dict(given.attr("attributes"))) {
    made->attributes.emplace_back(
        py::reinterpret_borrow<py::object>(key),
        py::reinterpret_borrow<py::object>(value));
  }
  stock = made.release();

  auto* type = reinterpret_cast<PyTypeObject*>(owner.ptr());
  const auto inPlaceOf = [type](py::handle usual, Method method) {
    return owned(makeCheapMethod(type, usual.ptr(), method).release());
  };
  py::dict replacements;
  replacements["record"] = owned(PyDescr_NewGetSet(type, &record_attribute));
  replacements["__init__"] = inPlaceOf(stock->init, &initializeTorchLabel);
  replacements["__enter__"] = inPlaceOf(stock->enter, &enterTorchLabel);
  replacements["__exit__"] = inPlaceOf(stock->exit, &exitTorchLabel);
  return replacements;
}

} // namespace

void bindTorchLabel(py::module_& module) {
  module.def("make_torch_label_replacements", &makeReplacements);
  module.def("has_open_torch_labels", [] { return num_open_scopes != 0; });
}

} // namespace recscope::python
