// A scope around each call of a labelled nn.Module.
//
// The labels are in a table beside the modules, so a module's attributes,
// copies and pickles are its own. nn.Module's __call__ looks for an override
// before it runs the hooks and forward. A descriptor in that attribute's place
// answers that one function with the labelled call, and all others who ask a
// module with the truth. The labelled call adds no Python frame, so tracebacks
// and warnings do not move.
#pragma once

#include "python/csrc/plugin.h"
#include "python/csrc/python.h"

namespace recscope::python {

/// What a module's next call is to be named. The texts are valid while `owner`
/// lives, and `name` is absent if the call gets no scope.
struct CallLabel {
  Ref owner;
  RecscopeText name{};
  RecscopeText module_class{};
};

/// Labels the module first, if every module is to have a label. Returns nothing
/// with an error set on failure.
std::optional<CallLabel> labelOfCall(PyObject* module);

/// Makes each call of a module that no other module makes a phase, until this
/// is given null. It passes the module of the 1st, 2nd, 4th, ... call to
/// `look`.
void markOutermostCalls(PyObject* look);

/// Returns false with an error set on failure.
bool addModuleCalls(PyObject* module);

} // namespace recscope::python
