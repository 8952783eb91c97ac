#include "python/csrc/python.h"

namespace recscope::python {

void Utf8::encode(PyObject* text) {
  if (PyUnicode_Check(text)) {
    Py_ssize_t size = 0;
    if (const char* data = PyUnicode_AsUTF8AndSize(text, &size)) {
      view_ = {data, static_cast<size_t>(size)};
      return;
    }
    PyErr_Clear();
    escaped_.reset(
        PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace"));
    text = escaped_.get();
  }
  if (text != nullptr) {
    view_ = {
        PyBytes_AS_STRING(text), static_cast<size_t>(PyBytes_GET_SIZE(text))};
  }
}

Ref importFrom(const char* module, const char* name) {
  const Ref imported(PyImport_ImportModule(module));
  return Ref(imported ? PyObject_GetAttrString(imported.get(), name) : nullptr);
}

} // namespace recscope::python
