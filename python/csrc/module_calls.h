// A scope around each call of a labelled nn.Module.
//
// The labels are in module_table.h. nn.Module's __call__ reads an attribute
// that can override the call, before it runs the hooks and forward. A
// descriptor replaces that attribute. It gives __call__ a callable that opens
// the scope, and gives every other reader the module's real value. The callable
// adds no Python frame, so tracebacks and warnings do not change.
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

/// Returns the label of the module's next call. If every module is to have a
/// label, it labels this one first. On failure, it returns nullopt with an
/// error set.
std::optional<CallLabel> labelOfCall(PyObject* module);

/// Returns false with an error set on failure.
bool addModuleCalls(PyObject* module);

} // namespace recscope::python
