#include "python/csrc/graph_labels.h"

#include <array>

#include "ops/slot_table.h"
#include "python/csrc/label.h"

namespace recscope::python {
namespace {

using ops::SlotTable;

struct Table {
  PyObject base;
  SlotTable slots;
};

// Owned, from prepare() until the call of run_graph that follows it.
thread_local Table* pending = nullptr;

SlotTable& slotsOf(PyObject* self) {
  return reinterpret_cast<Table*>(self)->slots;
}

bool add(SlotTable& slots, PyObject* object) {
  Label* label = checkedLabel(object);
  if (label == nullptr) {
    return false;
  }
  const Utf8 name(label->name);
  if (!name) {
    return false;
  }
  SlotTable::Slot slot{.name = std::string(*name)};
  if (label->args != Py_None) {
    const Utf8 args(label->args);
    if (!args) {
      return false;
    }
    slot.args = *args;
  }
  slots.add(std::move(slot));
  return true;
}

PyObject* create(PyTypeObject* type, PyObject* labels, PyObject* /*keywords*/) {
  Ref self(type->tp_alloc(type, 0));
  if (!self) {
    return nullptr;
  }
  SlotTable& slots = *new (&slotsOf(self.get())) SlotTable;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(labels); ++i) {
    if (!add(slots, PyTuple_GET_ITEM(labels, i))) {
      return nullptr;
    }
  }
  return self.release();
}

void deallocate(PyObject* self) {
  slotsOf(self).endAll();
  slotsOf(self).~SlotTable();
  Py_TYPE(self)->tp_free(self);
}

PyObject* begin(PyObject* self, PyObject* args) {
  Py_ssize_t number = 0;
  if (PyArg_ParseTuple(args, "n", &number) == 0) {
    return nullptr;
  }
  slotsOf(self).begin(number);
  Py_RETURN_NONE;
}

PyObject* end(PyObject* self, PyObject* args) {
  Py_ssize_t number = 0;
  if (PyArg_ParseTuple(args, "n", &number) == 0) {
    return nullptr;
  }
  slotsOf(self).take(number).end();
  Py_RETURN_NONE;
}

// Calls action(slot number, label) for the arguments (number, label).
template <typename Action>
PyObject* withLabel(PyObject* args, Action action) {
  Py_ssize_t number = 0;
  PyObject* object = nullptr;
  if (PyArg_ParseTuple(args, "nO", &number, &object) == 0) {
    return nullptr;
  }
  Label* label = checkedLabel(object);
  if (label == nullptr) {
    return nullptr;
  }
  action(number, label->entries);
  return Py_NewRef(object);
}

PyObject* giveTo(PyObject* self, PyObject* args) {
  return withLabel(args, [&](int64_t number, Entries& entries) {
    entries.add(slotsOf(self).take(number));
  });
}

PyObject* takeFrom(PyObject* self, PyObject* args) {
  return withLabel(args, [&](int64_t number, Entries& entries) {
    if (auto* entry = entries.ofCaller()) {
      slotsOf(self).put(number, entries.take(entry).scope);
    }
  });
}

PyObject*
runGraph(PyObject* /*module*/, PyObject* const* values, Py_ssize_t count) {
  if (count < 1) {
    return PyErr_Format(PyExc_TypeError, "run_graph needs a function");
  }
  const Ref table(reinterpret_cast<PyObject*>(std::exchange(pending, nullptr)));
  SlotTable* slots = table ? &slotsOf(table.get()) : nullptr;
  const SlotTable::Activation activation(slots);
  PyObject* result =
      PyObject_Vectorcall(values[0], values + 1, count - 1, nullptr);
  if (result == nullptr && slots != nullptr) {
    slots->endAll();
  }
  return result;
}

PyObject* prepare(PyObject* self, PyObject* /*unused*/) {
  Py_XSETREF(pending, reinterpret_cast<Table*>(Py_NewRef(self)));
  Py_RETURN_NONE;
}

std::array<PyMethodDef, 6> methods = {{
    {"begin", &begin, METH_VARARGS, "Begin a slot's scope."},
    {"end", &end, METH_VARARGS, "End a slot's scope."},
    {"give_to", &giveTo, METH_VARARGS, "Move a slot's scope into a label."},
    {"take_from", &takeFrom, METH_VARARGS, "Move a label's scope into a slot."},
    {"prepare", &prepare, METH_NOARGS, "Serve this thread's next run_graph."},
    {},
}};

PyTypeObject table_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope._C.SlotTable",
    .tp_basicsize = sizeof(Table),
    .tp_dealloc = &deallocate,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_doc = "SlotTable(*labels): the labels of one call of a compiled graph.",
    .tp_methods = methods.data(),
    .tp_new = &create,
};

std::array<PyMethodDef, 2> functions = {{
    {"run_graph",
     asMethod(&runGraph),
     METH_FASTCALL,
     "run_graph(graph, *args): call it with the prepared table, whose scopes\n"
     "end if it raises."},
    {},
}};

} // namespace

bool addGraphLabels(PyObject* module) {
  return PyModule_AddType(module, &table_type) == 0 &&
      PyModule_AddFunctions(module, functions.data()) == 0;
}

} // namespace recscope::python
