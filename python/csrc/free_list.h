#pragma once

#include <array>

#include "python/csrc/python.h"

namespace recscope::python {

/// Recycles the memory of short-lived objects of one static, non-GC type.
/// Guarded by the GIL.
template <typename Object>
class FreeList {
 public:
  /// Returns an object of which only the header is initialized, or null with an
  /// error set.
  Object* allocate(PyTypeObject* type) {
    if (size_ == 0) {
      return PyObject_New(Object, type);
    }
    Object* object = objects_[--size_];
    PyObject_Init(reinterpret_cast<PyObject*>(object), type);
    return object;
  }

  void free(Object* object) {
    if (size_ == objects_.size()) {
      PyObject_Free(object);
    } else {
      objects_[size_++] = object;
    }
  }

 private:
  std::array<Object*, 64> objects_{};
  size_t size_ = 0;
};

} // namespace recscope::python
