// Finds the input tensor that tells the size of a model's call. It reads the
// tensor object's memory directly, since a mode that the job has entered would
// see any access to an attribute.
#pragma once

#include "python/csrc/plugin.h"

namespace recscope::python {

/// Learns where in a Python tensor the pointer to its c10::TensorImpl lies.
/// `example` is a plain torch.Tensor whose TensorImpl is at `address`. Returns
/// false if the pointer is not found.
bool learnTensorLayout(PyObject* example, uintptr_t address);

/// The c10::TensorImpl of the first tensor among the arguments, or null.
/// `keywords` may be null.
const void* inputOf(PyObject* args, PyObject* keywords);

/// Returns the length of the first argument, or 0 if that is not a list.
inline size_t firstListLength(PyObject* args) {
  PyObject* first =
      PyTuple_GET_SIZE(args) != 0 ? PyTuple_GET_ITEM(args, 0) : Py_None;
  return PyList_Check(first) ? PyList_GET_SIZE(first) : 0;
}

} // namespace recscope::python
