#include "python/csrc/graph_labels.h"

#include <array>

#include "python/csrc/label.h"
#include "python/csrc/module_calls.h"
#include "python/csrc/slot_table.h"

namespace recscope::python {
namespace {

struct Table {
  PyObject base;
  SlotTable slots;
};

// The table for this thread's next call of run_graph. prepare() stores an owned
// reference here, and run_graph takes it.
thread_local Table* pending = nullptr;

SlotTable& slotsOf(PyObject* self) {
  return reinterpret_cast<Table*>(self)->slots;
}

// Points `text` at the UTF-8 of `object`, and keeps that alive in `owner`. It
// does nothing for None. Returns false with an error set on failure.
bool hold(PyObject* object, RecscopeText& text, Ref& owner) {
  if (object == Py_None) {
    return true;
  }
  Utf8 utf8(object);
  text = textOf(*utf8);
  owner = utf8.releaseOwner(object);
  return text.data != nullptr;
}

// `object` is a label, or else a module.
bool fill(SlotTable::Slot& slot, PyObject* object) {
  if (const Label* label = labelIn(object)) {
    return hold(label->name, slot.name, slot.name_owner) &&
        hold(label->args, slot.args, slot.args_owner);
  }
  auto label = labelOfCall(object);
  if (label) {
    slot.name = label->name;
    slot.module_class = label->module_class;
    slot.name_owner = std::move(label->owner);
  }
  return label.has_value();
}

PyObject* createGraphLabels(
    PyTypeObject* type,
    PyObject* labels,
    PyObject* /*keywords*/) {
  Ref self(type->tp_alloc(type, 0));
  if (!self) {
    return nullptr;
  }
  auto& slots = (new (&slotsOf(self.get())) SlotTable)->slots;
  slots.resize(PyTuple_GET_SIZE(labels));
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!fill(slots[i], PyTuple_GET_ITEM(labels, i))) {
      return nullptr;
    }
  }
  return self.release();
}

void deallocateGraphLabels(PyObject* self) {
  slotsOf(self).~SlotTable();
  Py_TYPE(self)->tp_free(self);
}

PyObject* beginGraphLabel(PyObject* self, PyObject* args) {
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
  slotsOf(self).take(number);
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
  Label* label = labelIn(object);
  if (label == nullptr) {
    return PyErr_Format(PyExc_TypeError, "expected a label");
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
  const RecscopeSlots outer = plugin.exchange_slots(
      slots != nullptr ? slots->forPlugin() : RecscopeSlots{});
  PyObject* result = orWaitForExit([&] {
    return PyObject_Vectorcall(values[0], values + 1, count - 1, nullptr);
  });
  plugin.exchange_slots(outer);
  if (result == nullptr && slots != nullptr) {
    slots->endAll();
  }
  return result;
}

PyObject* prepare(PyObject* self, PyObject* /*unused*/) {
  Py_XSETREF(pending, reinterpret_cast<Table*>(Py_NewRef(self)));
  Py_RETURN_NONE;
}

std::array<PyMethodDef, 6> graph_label_methods = {{
    {"begin", &beginGraphLabel, METH_VARARGS, "Begin a slot's scope."},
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
    .tp_dealloc = &deallocateGraphLabels,
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_doc = "The labels and modules of one call of a compiled graph.",
    .tp_methods = graph_label_methods.data(),
    .tp_new = &createGraphLabels,
};

std::array<PyMethodDef, 2> graph_label_functions = {{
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
      PyModule_AddFunctions(module, graph_label_functions.data()) == 0;
}

} // namespace recscope::python
