#include "python/csrc/cheap_method.h"

#include "python/csrc/free_list.h"

namespace recscope::python {
namespace {

// Replaces the method `standard` in the dictionary of the type `owner`.
struct Descriptor {
  PyObject base;
  vectorcallfunc vectorcall;
  PyObject* weak_references;
  PyObject* standard;
  PyTypeObject* owner;
  Method function;
};

struct Bound {
  PyObject base;
  vectorcallfunc vectorcall;
  const Descriptor* descriptor;
  PyObject* self;
};

FreeList<Bound> free_bounds;

// Returns the bound method that CPython would have made. It serves subclasses
// and the lookup of attributes.
Ref bindAsUsual(const Descriptor& descriptor, PyObject* self) {
  return Ref(Py_TYPE(descriptor.standard)
                 ->tp_descr_get(
                     descriptor.standard,
                     self,
                     reinterpret_cast<PyObject*>(descriptor.owner)));
}

PyObject* callBound(
    PyObject* object,
    PyObject* const* args,
    size_t nargsf,
    PyObject* keywords) {
  const auto* bound = reinterpret_cast<Bound*>(object);
  return bound->descriptor->function(
      bound->self, args, PyVectorcall_NARGS(nargsf), keywords);
}

PyObject* getBoundAttribute(PyObject* object, PyObject* name) {
  const auto* bound = reinterpret_cast<Bound*>(object);
  const Ref usual = bindAsUsual(*bound->descriptor, bound->self);
  return usual ? PyObject_GetAttr(usual.get(), name) : nullptr;
}

void deallocateBound(PyObject* object) {
  auto* bound = reinterpret_cast<Bound*>(object);
  PyObject* self = bound->self;
  free_bounds.free(bound);
  Py_DECREF(self);
}

PyTypeObject bound_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope._C.bound_method",
    .tp_basicsize = sizeof(Bound),
    .tp_dealloc = &deallocateBound,
    .tp_vectorcall_offset = offsetof(Bound, vectorcall),
    .tp_call = &PyVectorcall_Call,
    .tp_getattro = &getBoundAttribute,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
};

PyObject* bindMethod(PyObject* object, PyObject* self, PyObject* /*type*/) {
  const auto* descriptor = reinterpret_cast<Descriptor*>(object);
  if (self == nullptr || Py_TYPE(self) != descriptor->owner) {
    return bindAsUsual(*descriptor, self).release();
  }
  // An instance that may be part of a cycle needs a method that the collector
  // can see.
  if (PyType_IS_GC(descriptor->owner)) {
    return PyMethod_New(object, self);
  }
  Bound* bound = free_bounds.allocate(&bound_type);
  if (bound != nullptr) {
    bound->vectorcall = &callBound;
    bound->descriptor = descriptor;
    bound->self = Py_NewRef(self);
  }
  return reinterpret_cast<PyObject*>(bound);
}

// Dynamo takes a descriptor from its class's dictionary without binding it, and
// gives up on a whole frame unless that looks like a function.
PyObject* getAttributeOfUsual(PyObject* object, PyObject* name) {
  return PyObject_GetAttr(
      reinterpret_cast<Descriptor*>(object)->standard, name);
}

PyObject* callUnbound(
    PyObject* object,
    PyObject* const* args,
    size_t nargsf,
    PyObject* keywords) {
  const auto* descriptor = reinterpret_cast<Descriptor*>(object);
  const Py_ssize_t count = PyVectorcall_NARGS(nargsf);
  return count != 0 && Py_TYPE(args[0]) == descriptor->owner
      ? descriptor->function(args[0], args + 1, count - 1, keywords)
      : PyObject_Vectorcall(descriptor->standard, args, nargsf, keywords);
}

PyTypeObject descriptor_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "recscope._C.method_descriptor",
    .tp_basicsize = sizeof(Descriptor),
    .tp_vectorcall_offset = offsetof(Descriptor, vectorcall),
    .tp_call = &PyVectorcall_Call,
    .tp_getattro = &getAttributeOfUsual,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_weaklistoffset = offsetof(Descriptor, weak_references),
    .tp_descr_get = &bindMethod,
};

} // namespace

Ref makeCheapMethod(PyTypeObject* owner, PyObject* usual, Method method) {
  if (PyType_Ready(&bound_type) < 0 || PyType_Ready(&descriptor_type) < 0) {
    return nullptr;
  }
  auto* descriptor = PyObject_New(Descriptor, &descriptor_type);
  if (descriptor == nullptr) {
    return nullptr;
  }
  descriptor->vectorcall = &callUnbound;
  descriptor->weak_references = nullptr;
  descriptor->standard = Py_NewRef(usual);
  descriptor->owner = owner;
  descriptor->function = method;
  // The extra reference keeps the descriptor alive forever, so that bound
  // methods need not count theirs.
  return Ref(Py_NewRef(&descriptor->base));
}

bool makeCheapToBind(PyTypeObject* type, const char* name) {
  PyObject* usual = PyDict_GetItemString(type->tp_dict, name);
  const PyCFunction function =
      reinterpret_cast<PyMethodDescrObject*>(usual)->d_method->ml_meth;
  const Ref descriptor = makeCheapMethod(
      type,
      usual,
      reinterpret_cast<Method>(reinterpret_cast<void (*)()>(function)));
  if (!descriptor ||
      PyDict_SetItemString(type->tp_dict, name, descriptor.get()) < 0) {
    return false;
  }
  PyType_Modified(type);
  return true;
}

} // namespace recscope::python
