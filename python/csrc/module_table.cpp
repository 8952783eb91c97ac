#include "python/csrc/module_table.h"

#include <unordered_map>
#include <vector>

namespace recscope::python {
namespace {

// The GIL guards this. It is leaked on purpose, since modules may die after
// static objects are destroyed.
auto& entries = *new std::unordered_map<const PyObject*, ModuleEntry*>;
auto& spare_identities = *new std::vector<uint64_t>;
uint64_t last_identity = 0;
PyObject* training_name = nullptr;

uint64_t num_forgotten = 0; // How many entries have left the table.
// The entry that findEntry() last returned, if it lives.
ModuleEntry* latest = nullptr;

ModuleEntry* successorOf(const ModuleEntry& entry) {
  return entry.next_as_of == num_forgotten ? entry.next : nullptr;
}

void deallocateEntry(PyObject* self) {
  Py_XDECREF(reinterpret_cast<ModuleEntry*>(self)->label);
  PyObject_Free(self);
}

PyTypeObject entry_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope._C.labelled_call",
    .tp_basicsize = sizeof(ModuleEntry),
    .tp_dealloc = &deallocateEntry,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};

PyObject* forget(PyObject* self, PyObject* /*reference*/) {
  auto* entry = reinterpret_cast<ModuleEntry*>(self);
  entries.erase(std::exchange(entry->module, nullptr));
  ++num_forgotten;
  latest = nullptr;
  if (entry->identity != 0) {
    spare_identities.push_back(entry->identity);
  }
  Py_CLEAR(entry->watcher);
  Py_RETURN_NONE;
}

PyObject* setLabel(PyObject* /*self*/, PyObject* args) {
  PyObject* module = nullptr;
  PyObject* label = nullptr;
  if (PyArg_ParseTuple(args, "OO", &module, &label) == 0) {
    return nullptr;
  }
  decltype(ModuleEntry::texts) texts{};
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
  ModuleEntry* entry = findEntry(module);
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
  const ModuleEntry* entry = findEntry(module);
  return Py_NewRef(
      entry != nullptr && entry->label != nullptr ? entry->label : Py_None);
}

PyObject* hasLabel(PyObject* /*self*/, PyObject* module) {
  const ModuleEntry* entry = findEntry(module);
  return Py_NewRef(
      entry != nullptr && entry->label != nullptr ? Py_True : Py_False);
}

std::array<PyMethodDef, 4> module_table_functions = {{
    {"set_module_label", &setLabel, METH_VARARGS, nullptr},
    {"module_label", &getLabel, METH_O, nullptr},
    {"has_module_label", &hasLabel, METH_O, nullptr},
    {},
}};

} // namespace

// A layer's work evicts the table from the cache. But a model calls its modules
// in the same order each time, so the next entry is fetched ahead of time.
ModuleEntry* findEntry(const PyObject* module) {
  if (latest != nullptr && latest->module == module) {
    return latest;
  }
  ModuleEntry* entry = latest != nullptr ? successorOf(*latest) : nullptr;
  if (entry == nullptr || entry->module != module) {
    const auto found = entries.find(module);
    if (found == entries.end()) {
      return nullptr;
    }
    entry = found->second;
  }
  if (ModuleEntry* before = std::exchange(latest, entry)) {
    before->next = entry;
    before->next_as_of = num_forgotten;
  }
  __builtin_prefetch(entry->label);
  if (const ModuleEntry* next = successorOf(*entry)) {
    __builtin_prefetch(next);
    __builtin_prefetch(&next->is_automatic);
    __builtin_prefetch(&next->next_as_of);
  }
  return entry;
}

// The entry owns its watcher, whose callback owns the entry. This cycle keeps
// the entry alive until forget() breaks it.
ModuleEntry* addEntry(PyObject* module) {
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
  auto* entry = reinterpret_cast<ModuleEntry*>(owned.get());
  const auto [place, is_new] = entries.emplace(module, entry);
  if (is_new) {
    entry->module = module;
    entry->watcher = watcher.release();
  }
  return place->second;
}

uint64_t newIdentity() {
  if (spare_identities.empty()) {
    return ++last_identity;
  }
  const uint64_t identity = spare_identities.back();
  spare_identities.pop_back();
  return identity;
}

std::optional<bool> isTraining(const ModuleEntry& entry) {
  const Ref training(PyObject_GetAttr(entry.module, training_name));
  PyErr_Clear();
  if (training.get() != Py_True && training.get() != Py_False) {
    return std::nullopt;
  }
  return training.get() == Py_True;
}

bool addModuleTable(PyObject* module, ternaryfunc call) {
  entry_type.tp_call = call;
  training_name = PyUnicode_InternFromString("training");
  return training_name != nullptr && PyType_Ready(&entry_type) == 0 &&
      PyModule_AddFunctions(module, module_table_functions.data()) == 0;
}

} // namespace recscope::python
