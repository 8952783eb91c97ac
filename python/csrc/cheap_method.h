// A `with` statement binds __enter__ and __exit__ anew each time, and CPython's
// bound methods are allocated and tracked by the garbage collector. That costs
// more than the rest of an idle scope, so these two bind to a recycled object.
#pragma once

#include "python/csrc/python.h"

namespace recscope::python {

/// Makes the METH_FASTCALL method `name` of a ready type cheap to bind.
/// Returns false with an error set on failure.
bool makeCheapToBind(PyTypeObject* type, const char* name);

} // namespace recscope::python
