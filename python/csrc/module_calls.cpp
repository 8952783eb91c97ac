#include "python/csrc/module_calls.h"

#include <array>

#include "python/csrc/label.h"
#include "python/csrc/layers.h"
#include "python/csrc/module_table.h"
#include "python/csrc/outermost_calls.h"

namespace recscope::python {
namespace {

PyObject* calling_code = nullptr; // The code of nn.Module's __call__.
// If set, this function is called to label each module that has no label.
PyObject* labeller = nullptr;

// The entry that getOverride has returned to this thread while it traces a
// graph, until the thread calls it. The second read of the override must get it
// too, even if the label is removed in between.
thread_local ModuleEntry* promised = nullptr;
// Like `promised`, for a module that has no entry and whose call a close-up
// observes.
thread_local const PyObject* promised_layer = nullptr;

struct Names {
  PyObject* override = nullptr;
  PyObject* call_with_hooks = nullptr;
} names;

// Returns the override in the module's own __dict__, or None.
PyObject* ownOverride(PyObject* module) {
  const Ref state(PyObject_GenericGetDict(module, nullptr));
  PyObject* own =
      state ? PyDict_GetItemWithError(state.get(), names.override) : nullptr;
  return state ? Py_NewRef(own != nullptr ? own : Py_None) : nullptr;
}

// Returns false with an error set on failure.
bool labelIfAutomatic(PyObject* module, ModuleEntry*& entry) {
  if (labeller == nullptr || (entry != nullptr && entry->label != nullptr) ||
      plugin.is_making_graph()) [[likely]] {
    return true;
  }
  const Ref done(
      orWaitForExit([&] { return PyObject_CallOneArg(labeller, module); }));
  entry = findEntry(module);
  return done != nullptr;
}

CallLabel labelOf(const ModuleEntry& entry) {
  CallLabel label{
      .owner = Ref(Py_XNewRef(entry.label)),
      .name = entry.texts[ModuleEntry::kName],
      .module_class = entry.texts[ModuleEntry::kClass]};
  if (const RecscopeText eval_name = entry.texts[ModuleEntry::kEvalName];
      eval_name.data) {
    label.name = isTraining(entry).value_or(true) ? label.name : eval_name;
  }
  return label;
}

PyObject* callAsUsual(PyObject* module, PyObject* args, PyObject* keywords) {
  Ref call(ownOverride(module));
  if (call.get() == Py_None) {
    call.reset(PyObject_GetAttr(module, names.call_with_hooks));
  }
  return !call ? nullptr : orWaitForExit([&] {
    return PyObject_Call(call.get(), args, keywords);
  });
}

// Calls the module, and then `trace_exit` even if that raised.
PyObject* callAndTraceExit(
    PyObject* module,
    PyObject* args,
    PyObject* keywords,
    PyObject* trace_exit) {
  Ref result(callAsUsual(module, args, keywords));
  if (!result) {
    const CallIntoPython keeps_the_error;
    const Ref ignored(PyObject_CallNoArgs(trace_exit));
    return nullptr;
  }
  return Ref(PyObject_CallNoArgs(trace_exit)) ? result.release() : nullptr;
}

PyObject*
callInScope(const ModuleEntry& entry, PyObject* args, PyObject* keywords) {
  const bool is_automatic = entry.is_automatic;
  CallLabel label = labelOf(entry);
  if (plugin.may_be_tracing()) [[unlikely]] {
    promised = nullptr;
    if (label.name.data != nullptr && !is_automatic) {
      const Ref trace_exit = traceEntry(
          PyTuple_GET_ITEM(label.owner.get(), ModuleEntry::kName), Py_None);
      if (trace_exit.get() != Py_None) {
        return trace_exit
            ? callAndTraceExit(entry.module, args, keywords, trace_exit.get())
            : nullptr;
      }
    } else if (plugin.is_making_graph()) {
      label.name = {};
    }
  }
  const Scope scope(
      label.name.data != nullptr
          ? plugin.begin_call(label.name, label.module_class)
          : nullptr);
  const OpenLayer layer(entry.module);
  return callAsUsual(entry.module, args, keywords);
}

PyObject* callLayer(PyObject* module, PyObject* args, PyObject* keywords) {
  promised_layer = nullptr;
  const OpenLayer layer(module);
  return callAsUsual(module, args, keywords);
}

// Only nn.Module's __call__ gets hold of an entry, so the `self` of that method
// keeps the module alive during this call.
PyObject* callModule(PyObject* self, PyObject* args, PyObject* keywords) {
  ModuleEntry& entry = *reinterpret_cast<ModuleEntry*>(self);
  if (entry.module == nullptr) [[unlikely]] {
    return PyErr_Format(PyExc_ReferenceError, "the module no longer exists");
  }
  if (!isOutermostCall()) {
    return callInScope(entry, args, keywords);
  }
  const OutermostCall call(entry, args, keywords);
  return callInScope(entry, args, keywords);
}

bool isReadByCall() {
#if PY_VERSION_HEX >= 0x030C0000
  auto* frame =
      static_cast<_PyInterpreterFrame*>(const_cast<void*>(Caller::now().frame));
  const Ref code(
      frame != nullptr ? PyUnstable_InterpreterFrame_GetCode(frame) : nullptr);
#else
  PyFrameObject* frame = PyEval_GetFrame();
  const Ref code(
      frame != nullptr ? reinterpret_cast<PyObject*>(PyFrame_GetCode(frame))
                       : nullptr);
#endif
  return code.get() == calling_code;
}

PyObject* getOverride(PyObject* module, void* /*closure*/) {
  ModuleEntry* entry = findEntry(module);
  const bool is_layer = module == promised_layer ||
      (plugin.close_up() != 0 && !plugin.is_making_graph());
  if ((entry == nullptr && labeller == nullptr && !is_layer &&
       !isOutermostCall()) ||
      !isReadByCall()) {
    return ownOverride(module);
  }
  if (!labelIfAutomatic(module, entry)) {
    return nullptr;
  }
  if (entry == nullptr && isOutermostCall()) {
    entry = addEntry(module);
    PyErr_Clear(); // Without an entry, the call just is not marked as a phase.
  }
  if (entry != nullptr && plugin.is_making_graph()) [[unlikely]] {
    // A trace records which line of __call__ led to each operator, and an
    // override changes that line. So only a module that the user has labelled
    // gets one while a graph is traced.
    const bool is_explicit = entry->label != nullptr && !entry->is_automatic;
    promised = entry = is_explicit || entry == promised ? entry : nullptr;
  }
  if (entry == nullptr && is_layer) {
    static PyMethodDef definition = {
        "layer_call",
        asMethod(&callLayer),
        METH_VARARGS | METH_KEYWORDS,
        nullptr};
    promised_layer = module;
    return PyCFunction_New(&definition, module);
  }
  return entry != nullptr ? Py_NewRef(&entry->base) : ownOverride(module);
}

int setOverride(PyObject* module, PyObject* value, void* /*closure*/) {
  const Ref state(PyObject_GenericGetDict(module, nullptr));
  if (!state) {
    return -1;
  }
  if (value != nullptr) {
    return PyDict_SetItem(state.get(), names.override, value);
  }
  if (PyDict_GetItem(state.get(), names.override) == nullptr) {
    PyErr_SetObject(PyExc_AttributeError, names.override);
    return -1;
  }
  return PyDict_DelItem(state.get(), names.override);
}

PyObject* setLabeller(PyObject* /*self*/, PyObject* function) {
  labeller = Py_NewRef(function); // Never released: a thread may be calling it.
  Py_RETURN_NONE;
}

PyObject* makeDescriptor(PyObject* /*self*/, PyObject* args) {
  PyTypeObject* type = nullptr;
  PyObject* code = nullptr;
  const char* override = nullptr;
  const char* call_with_hooks = nullptr;
  if (PyArg_ParseTuple(
          args,
          "O!Oss",
          &PyType_Type,
          &type,
          &code,
          &override,
          &call_with_hooks) == 0) {
    return nullptr;
  }
  calling_code = Py_NewRef(code);
  names = {
      PyUnicode_InternFromString(override),
      PyUnicode_InternFromString(call_with_hooks)};
  if (PyErr_Occurred() != nullptr) {
    return nullptr;
  }
  // The descriptor has CPython's own getset type, which Dynamo reads as it
  // would a plain attribute.
  static PyGetSetDef definition = {nullptr, &getOverride, &setOverride};
  definition.name = PyUnicode_AsUTF8(names.override);
  return PyDescr_NewGetSet(type, &definition);
}

std::array<PyMethodDef, 3> module_call_functions = {{
    {"set_module_labeller", &setLabeller, METH_O, nullptr},
    {"make_call_descriptor", &makeDescriptor, METH_VARARGS, nullptr},
    {},
}};

} // namespace

std::optional<CallLabel> labelOfCall(PyObject* module) {
  ModuleEntry* entry = findEntry(module);
  if (!labelIfAutomatic(module, entry)) {
    return std::nullopt;
  }
  return entry != nullptr ? labelOf(*entry) : CallLabel();
}

bool addModuleCalls(PyObject* module) {
  return addModuleTable(module, &callModule) &&
      PyModule_AddFunctions(module, module_call_functions.data()) == 0;
}

} // namespace recscope::python
