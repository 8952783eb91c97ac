// A `with` statement binds __enter__ and __exit__ anew each time, and CPython's
// bound methods are allocated and tracked by the garbage collector. That costs
// more than the rest of an idle scope, so these two bind to a recycled object.
#pragma once

#include "python/csrc/python.h"

namespace recscope::python {

/// The signature of a method with the flags METH_FASTCALL | METH_KEYWORDS.
using Method = PyObject* (*)(PyObject * self,
                             PyObject* const* values,
                             Py_ssize_t count,
                             PyObject* keywords);

/// Returns a descriptor for `owner` that calls `method` on its instances. For
/// subclasses, and in every other respect, the descriptor behaves as `usual`
/// does. It is never freed. On failure, this returns null with an error set.
Ref makeCheapMethod(PyTypeObject* owner, PyObject* usual, Method method);

/// Replaces the method `name` of `type` with such a descriptor. The type must
/// be ready, and written in C. Returns false with an error set on failure.
bool makeCheapToBind(PyTypeObject* type, const char* name);

} // namespace recscope::python
