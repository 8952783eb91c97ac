// What recscope knows of each nn.Module. It is kept in a table, so that a
// module's attributes, copies and pickles hold nothing of recscope's.
#pragma once

#include <array>
#include <optional>

#include "python/csrc/plugin.h"
#include "python/csrc/python.h"

namespace recscope::python {

/// A module's entry in the table, which is also the callable that __call__ gets
/// as the module's override. It lasts as long as the module, even if the label
/// is removed. That is because __call__ reads the override twice, and must not
/// find a callable the first time and None the second.
struct ModuleEntry {
  // The items of a ModuleLabel in _labels/modules.py.
  enum Field : uint8_t { kName, kEvalName, kClass, kIsAutomatic };

  PyObject base;
  PyObject* module; // Borrowed. It is null once the module has died.
  // A weak reference to the module, whose callback removes the entry.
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
  // The entry that was looked up after this one last time, and how many entries
  // had left the table then. It may be followed only if that has not changed.
  ModuleEntry* next;
  uint64_t next_as_of;
};

/// Returns null if the module has no entry.
ModuleEntry* findEntry(const PyObject* module);

/// Returns null with an error set on failure.
ModuleEntry* addEntry(PyObject* module);

/// Returns a number that no other living module has, for an entry's `identity`.
/// Those of modules that have died are reused, so that a model that is built
/// anew for each call keeps one identity.
uint64_t newIdentity();

/// Returns the module's mode. A frozen TorchScript module has none.
std::optional<bool> isTraining(const ModuleEntry& entry);

/// Adds the functions that set and read labels, and makes `call` what calling
/// an entry does. Returns false with an error set on failure.
bool addModuleTable(PyObject* module, ternaryfunc call);

} // namespace recscope::python
