#pragma once

#include "python/csrc/entries.h"
#include "python/csrc/python.h"

namespace recscope::python {

/// A recscope.record_function.
struct Label {
  PyObject base;
  PyObject* weak_references;
  PyObject* name; // str or bytes
  PyObject* args; // str, bytes or None
  Entries entries;
  bool was_entered;
};

/// Returns `object` as a Label, or null if it is not a record_function.
Label* labelIn(PyObject* object);

/// Puts a label's entry into the graph that a tracer is recording. Returns what
/// to call for its exit, None if no graph wants it, or null with an error set.
Ref traceEntry(PyObject* name, PyObject* args);

/// Adds the record_function type. Returns false with an error set on failure.
bool addLabelType(PyObject* module);

} // namespace recscope::python
