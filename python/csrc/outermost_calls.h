// A call of a module that no other module's call encloses is a phase: training,
// evaluation or inference.
#pragma once

#include "python/csrc/module_table.h"
#include "python/csrc/plugin.h"

namespace recscope::python {

/// Marks each outermost call of a module as a phase, until this is called with
/// null. It calls `look(module, is_new)` at each module's first such call, and
/// at the 1st, 2nd, 4th, ... of all such calls. For a new module, `look`
/// returns a hash of the parameters' shapes, or None.
void markOutermostCalls(PyObject* look);

/// Whether a module's call that this thread began now would be marked.
bool isOutermostCall();

/// Keeps the phase of an outermost call open while it lives.
class OutermostCall {
 public:
  OutermostCall(ModuleEntry& entry, PyObject* args, PyObject* keywords);
  ~OutermostCall();

 private:
  OpenPhase phase_;
};

} // namespace recscope::python
