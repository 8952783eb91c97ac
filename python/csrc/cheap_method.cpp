#include "python/csrc/cheap_method.h"

#include "python/csrc/free_list.h"

namespace recscope::python {
namespace {

using FastCall = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);

// Stands in the type's dictionary in place of `standard`, and lives as long.
struct Descriptor {
  PyObject base;
  PyObject* standard;
  PyTypeObject* owner;
  FastCall function;
};

struct Bound {
  PyObject base;
  vectorcallfunc vectorcall;
  const Descriptor* descriptor;
  PyObject* self;
};

FreeList<Bound> free_list;

// The method that CPython would have made, for all that is not a plain call.
Ref bindAsUsual(const Descriptor& descriptor, PyObject* self) {
  return Ref(Py_TYPE(descriptor.standard)
                 ->tp_descr_get(
                     descriptor.standard,
                     self,
                     reinterpret_cast<PyObject*>(descriptor.owner)));
}

PyObject* call(
    PyObject* object,
    PyObject* const* args,
    size_t nargsf,
    PyObject* keywords) {
  const auto* bound = reinterpret_cast<Bound*>(object);
  if (keywords == nullptr) {
    return bound->descriptor->function(
        bound->self, args, PyVectorcall_NARGS(nargsf));
  }
  const Ref usual = bindAsUsual(*bound->descriptor, bound->self);
  return usual ? PyObject_Vectorcall(usual.get(), args, nargsf, keywords)
               : nullptr;
}

PyObject* getAttribute(PyObject* object, PyObject* name) {
  const auto* bound = reinterpret_cast<Bound*>(object);
  const Ref usual = bindAsUsual(*bound->descriptor, bound->self);
  return usual ? PyObject_GetAttr(usual.get(), name) : nullptr;
}

void deallocate(PyObject* object) {
  auto* bound = reinterpret_cast<Bound*>(object);
  PyObject* self = bound->self;
  free_list.free(bound);
  Py_DECREF(self);
}

PyTypeObject bound_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope._C.bound_method",
    .tp_basicsize = sizeof(Bound),
    .tp_dealloc = &deallocate,
    .tp_vectorcall_offset = offsetof(Bound, vectorcall),
    .tp_call = &PyVectorcall_Call,
    .tp_getattro = &getAttribute,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
};

PyObject* bind(PyObject* object, PyObject* self, PyObject* /*type*/) {
  const auto* descriptor = reinterpret_cast<Descriptor*>(object);
  // An instance of a subclass may be part of a cycle, which needs the
  // collector.
  if (self == nullptr || Py_TYPE(self) != descriptor->owner) {
    return bindAsUsual(*descriptor, self).release();
  }
  Bound* bound = free_list.allocate(&bound_type);
  if (bound != nullptr) {
    bound->vectorcall = &call;
    bound->descriptor = descriptor;
    bound->self = Py_NewRef(self);
  }
  return reinterpret_cast<PyObject*>(bound);
}

PyTypeObject descriptor_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope._C.method_descriptor",
    .tp_basicsize = sizeof(Descriptor),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_descr_get = &bind,
};

} // namespace

bool makeCheapToBind(PyTypeObject* type, const char* name) {
  if (PyType_Ready(&bound_type) < 0 || PyType_Ready(&descriptor_type) < 0) {
    return false;
  }
  auto* descriptor = PyObject_New(Descriptor, &descriptor_type);
  if (descriptor == nullptr) {
    return false;
  }
  const Ref owned(reinterpret_cast<PyObject*>(descriptor));
  descriptor->standard = Py_NewRef(PyDict_GetItemString(type->tp_dict, name));
  descriptor->owner = type;
  const PyMethodDef* method =
      reinterpret_cast<PyMethodDescrObject*>(descriptor->standard)->d_method;
  descriptor->function =
      reinterpret_cast<FastCall>(reinterpret_cast<void (*)()>(method->ml_meth));
  const int status = PyDict_SetItemString(type->tp_dict, name, owned.get());
  PyType_Modified(type);
  return status == 0;
}

} // namespace recscope::python
