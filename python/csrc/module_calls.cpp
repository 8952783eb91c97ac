#include "python/csrc/module_calls.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>
#include <vector>

#include "python/csrc/inputs.h"
#include "python/csrc/label.h"
#include "python/csrc/layers.h"

namespace recscope::python {
namespace {

// The items of a ModuleLabel in _labels/modules.py.
enum Field : uint8_t { kName, kEvalName, kClass, kIsAutomatic };

// A module's entry in the table, which is also the callable that __call__ gets
// as the module's override. It lasts as long as the module, even if the label
// is removed. That is because __call__ reads the override twice, and must not
// find a callable the first time and None the second.
struct Entry {
  PyObject base;
  PyObject* module; // Borrowed. It is null once the module has died.
  // A weak reference to the module, whose callback is forget().
  PyObject* watcher;
  PyObject* label; // A ModuleLabel, or null.
  // Views of the strings in `label`.
  std::array<RecscopeText, kIsAutomatic> texts;
  bool is_automatic;
  bool was_trained;
  // These two are set when the module is first called as the outermost one. See
  // begin_call_phase in interface/interface.h.
  uint64_t model;
  uint64_t identity;
  // The entry that was looked up after this one last time, and the value of
  // `num_forgotten` then. It may be followed only if that has not changed.
  Entry* next;
  uint64_t next_as_of;
};

// The GIL guards this. It is leaked on purpose, since modules may die after
// static objects are destroyed.
auto& entries = *new std::unordered_map<const PyObject*, Entry*>;
PyObject* calling_code = nullptr; // The code of nn.Module's __call__.
// If set, this function is called to label each module that has no label.
PyObject* labeller = nullptr;

PyObject* look_at = nullptr; // The `look` of markOutermostCalls.
uint64_t outermost_calls = 0;
// The identities of modules that have died. They are reused, so that a model
// that is built anew for each call keeps one identity.
auto& spare_identities = *new std::vector<uint64_t>;
uint64_t last_identity = 0;
thread_local bool is_inside_call = false;

// The entry that getOverride has returned to this thread while it traces a
// graph, until the thread calls it. The second read of the override must get it
// too, even if the label is removed in between.
thread_local Entry* promised = nullptr;
// Like `promised`, for a module that has no entry and whose call a close-up
// observes.
thread_local const PyObject* promised_layer = nullptr;

struct Names {
  PyObject* override = nullptr;
  PyObject* call_with_hooks = nullptr;
  PyObject* training = nullptr;
} names;

uint64_t num_forgotten = 0; // How many entries have left the table.
Entry* latest = nullptr; // The entry that find() last returned, if it lives.

Entry* successorOf(const Entry& entry) {
  return entry.next_as_of == num_forgotten ? entry.next : nullptr;
}

// A layer's work evicts the table from the cache. But a model calls its modules
// in the same order each time, so the next entry is fetched ahead of time.
Entry* find(const PyObject* module) {
  if (latest != nullptr && latest->module == module) {
    return latest;
  }
  Entry* entry = latest != nullptr ? successorOf(*latest) : nullptr;
  if (entry == nullptr || entry->module != module) {
    const auto found = entries.find(module);
    if (found == entries.end()) {
      return nullptr;
    }
    entry = found->second;
  }
  if (Entry* before = std::exchange(latest, entry)) {
    before->next = entry;
    before->next_as_of = num_forgotten;
  }
  __builtin_prefetch(entry->label);
  if (const Entry* next = successorOf(*entry)) {
    __builtin_prefetch(next);
    __builtin_prefetch(&next->is_automatic);
    __builtin_prefetch(&next->next_as_of);
  }
  return entry;
}

// Returns the override in the module's own __dict__, or None.
PyObject* ownOverride(PyObject* module) {
  const Ref state(PyObject_GenericGetDict(module, nullptr));
  PyObject* own =
      state ? PyDict_GetItemWithError(state.get(), names.override) : nullptr;
  return state ? Py_NewRef(own != nullptr ? own : Py_None) : nullptr;
}

// Returns false with an error set on failure.
bool labelIfAutomatic(PyObject* module, Entry*& entry) {
  if (labeller == nullptr || (entry != nullptr && entry->label != nullptr) ||
      plugin.is_making_graph()) [[likely]] {
    return true;
  }
  const Ref done(
      orWaitForExit([&] { return PyObject_CallOneArg(labeller, module); }));
  entry = find(module);
  return done != nullptr;
}

CallLabel labelOf(const Entry& entry) {
  CallLabel label{
      .owner = Ref(Py_XNewRef(entry.label)),
      .name = entry.texts[kName],
      .module_class = entry.texts[kClass]};
  if (const RecscopeText eval_name = entry.texts[kEvalName]; eval_name.data) {
    const Ref training(PyObject_GetAttr(entry.module, names.training));
    PyErr_Clear(); // A frozen TorchScript module has no mode.
    label.name = training.get() == Py_False ? eval_name : label.name;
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

PyObject* callInScope(const Entry& entry, PyObject* args, PyObject* keywords) {
  const bool is_automatic = entry.is_automatic;
  CallLabel label = labelOf(entry);
  if (plugin.may_be_tracing()) [[unlikely]] {
    promised = nullptr;
    if (label.name.data != nullptr && !is_automatic) {
      const Ref trace_exit =
          traceEntry(PyTuple_GET_ITEM(label.owner.get(), kName), Py_None);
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

// The modules inside the wrappers, such as DDP, that most recently began to
// train. A job often evaluates the inner module directly. The pointers are only
// compared, and never followed.
std::array<const PyObject*, 8> wrapped{};

void noteWrapped(PyObject* wrapper) {
  for (size_t depth = 0; wrapper != nullptr && depth < 3; ++depth) {
    const Ref state(PyObject_GenericGetDict(wrapper, nullptr));
    PyErr_Clear();
    PyObject* children =
        state ? PyDict_GetItemString(state.get(), "_modules") : nullptr;
    wrapper = nullptr;
    for (const char* name : {"module", "_orig_mod"}) {
      if (children != nullptr && wrapper == nullptr && PyDict_Check(children)) {
        wrapper = PyDict_GetItemString(children, name);
      }
    }
    if (wrapper != nullptr) {
      // NOLINTNEXTLINE(modernize-use-ranges): that form is C++23
      std::shift_right(wrapped.begin(), wrapped.end(), 1);
      wrapped[0] = wrapper;
    }
  }
}

RecscopePhase phaseOfCall(Entry& entry) {
  const Ref training(PyObject_GetAttr(entry.module, names.training));
  PyErr_Clear(); // A frozen TorchScript module has no mode.
  const bool is_training = training.get() == Py_True;
  if (is_training != plugin.is_grad_enabled()) {
    return RecscopePhase::InferenceCall;
  }
  if (is_training) {
    if (!std::exchange(entry.was_trained, true)) {
      noteWrapped(entry.module);
    }
    return RecscopePhase::TrainingCall;
  }
  return entry.was_trained || std::ranges::count(wrapped, entry.module) != 0
      ? RecscopePhase::EvaluationCall
      : RecscopePhase::InferenceCall;
}

bool isOutermostCall() {
  return look_at != nullptr && !is_inside_call && !plugin.is_making_graph();
}

void lookAt(Entry& entry) {
  const bool is_new = entry.identity == 0;
  if (is_new && spare_identities.empty()) {
    entry.identity = ++last_identity;
  } else if (is_new) {
    entry.identity = spare_identities.back();
    spare_identities.pop_back();
  }
  const CallIntoPython discards_errors;
  const Ref shape(orWaitForExit([&] {
    return PyObject_CallFunctionObjArgs(
        look_at, entry.module, is_new ? Py_True : Py_False, nullptr);
  }));
  if (is_new && shape && shape.get() != Py_None) {
    const uint64_t hash = PyLong_AsUnsignedLongLongMask(shape.get());
    for (const unsigned shift : {0, 6, 12}) {
      entry.model |= 1ULL << ((hash >> shift) % 64);
    }
  }
}

// Only nn.Module's __call__ gets hold of an entry, so the `self` of that method
// keeps the module alive during this call.
PyObject* callModule(PyObject* self, PyObject* args, PyObject* keywords) {
  Entry& entry = *reinterpret_cast<Entry*>(self);
  if (entry.module == nullptr) [[unlikely]] {
    return PyErr_Format(PyExc_ReferenceError, "the module no longer exists");
  }
  if (!isOutermostCall()) {
    return callInScope(entry, args, keywords);
  }
  is_inside_call = true;
  if (std::has_single_bit(++outermost_calls) || entry.identity == 0) {
    lookAt(entry);
  }
  const OpenPhase phase(plugin.begin_call_phase(
      phaseOfCall(entry),
      entry.model,
      entry.identity,
      inputOf(args, keywords),
      firstListLength(args)));
  PyObject* result = callInScope(entry, args, keywords);
  is_inside_call = false;
  return result;
}

void deallocateModuleCall(PyObject* self) {
  Py_XDECREF(reinterpret_cast<Entry*>(self)->label);
  PyObject_Free(self);
}

PyTypeObject entry_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope._C.labelled_call",
    .tp_basicsize = sizeof(Entry),
    .tp_dealloc = &deallocateModuleCall,
    .tp_call = &callModule,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};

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

Entry* addEntry(PyObject* module);

PyObject* getOverride(PyObject* module, void* /*closure*/) {
  Entry* entry = find(module);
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

PyObject* forget(PyObject* self, PyObject* /*reference*/) {
  auto* entry = reinterpret_cast<Entry*>(self);
  entries.erase(std::exchange(entry->module, nullptr));
  ++num_forgotten;
  latest = nullptr;
  if (entry->identity != 0) {
    spare_identities.push_back(entry->identity);
  }
  Py_CLEAR(entry->watcher);
  Py_RETURN_NONE;
}

// The entry owns its watcher, whose callback owns the entry. This cycle keeps
// the entry alive until forget() breaks it.
Entry* addEntry(PyObject* module) {
  static PyMethodDef definition = {"forget", &forget, METH_O, nullptr};
  const Ref owned(PyType_GenericAlloc(&entry_type, 0));
  const Ref callback(
      owned ? PyCFunction_New(&definition, owned.get()) : nullptr);
  Ref watcher(callback ? PyWeakref_NewRef(module, callback.get()) : nullptr);
  if (!watcher) {
    return nullptr;
  }
  // The allocations above may have run the garbage collector, and so let
  // another thread add an entry for this module.
  auto* entry = reinterpret_cast<Entry*>(owned.get());
  const auto [place, is_new] = entries.emplace(module, entry);
  if (is_new) {
    entry->module = module;
    entry->watcher = watcher.release();
  }
  return place->second;
}

PyObject* setLabel(PyObject* /*self*/, PyObject* args) {
  PyObject* module = nullptr;
  PyObject* label = nullptr;
  if (PyArg_ParseTuple(args, "OO", &module, &label) == 0) {
    return nullptr;
  }
  decltype(Entry::texts) texts{};
  int is_automatic = 0;
  auto& [name, eval_name, of] = texts;
  if (label != Py_None &&
      PyArg_ParseTuple(
          label,
          "z#z#z#p",
          &name.data,
          &name.size,
          &eval_name.data,
          &eval_name.size,
          &of.data,
          &of.size,
          &is_automatic) == 0) {
    return nullptr;
  }
  Entry* entry = find(module);
  entry = entry != nullptr ? entry : addEntry(module);
  if (entry == nullptr) {
    return nullptr;
  }
  entry->texts = texts;
  entry->is_automatic = is_automatic != 0;
  Py_XSETREF(entry->label, label != Py_None ? Py_NewRef(label) : nullptr);
  Py_RETURN_NONE;
}

PyObject* getLabel(PyObject* /*self*/, PyObject* module) {
  const Entry* entry = find(module);
  return Py_NewRef(
      entry != nullptr && entry->label != nullptr ? entry->label : Py_None);
}

PyObject* hasLabel(PyObject* /*self*/, PyObject* module) {
  const Entry* entry = find(module);
  return Py_NewRef(
      entry != nullptr && entry->label != nullptr ? Py_True : Py_False);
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
      PyUnicode_InternFromString(call_with_hooks),
      PyUnicode_InternFromString("training")};
  if (PyErr_Occurred() != nullptr) {
    return nullptr;
  }
  // The descriptor has CPython's own getset type, which Dynamo reads as it
  // would a plain attribute.
  static PyGetSetDef definition = {nullptr, &getOverride, &setOverride};
  definition.name = PyUnicode_AsUTF8(names.override);
  return PyDescr_NewGetSet(type, &definition);
}

std::array<PyMethodDef, 6> module_call_functions = {{
    {"set_module_label", &setLabel, METH_VARARGS, nullptr},
    {"module_label", &getLabel, METH_O, nullptr},
    {"has_module_label", &hasLabel, METH_O, nullptr},
    {"set_module_labeller", &setLabeller, METH_O, nullptr},
    {"make_call_descriptor", &makeDescriptor, METH_VARARGS, nullptr},
    {},
}};

} // namespace

std::optional<CallLabel> labelOfCall(PyObject* module) {
  Entry* entry = find(module);
  if (!labelIfAutomatic(module, entry)) {
    return std::nullopt;
  }
  return entry != nullptr ? labelOf(*entry) : CallLabel();
}

void markOutermostCalls(PyObject* look) {
  look_at = Py_XNewRef(look); // Never released: a thread may be calling it.
  outermost_calls = 0;
}

bool addModuleCalls(PyObject* module) {
  return PyType_Ready(&entry_type) == 0 &&
      PyModule_AddFunctions(module, module_call_functions.data()) == 0;
}

} // namespace recscope::python
