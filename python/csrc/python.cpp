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

CallIntoPython::CallIntoPython() : gil_(PyGILState_Ensure()) {
  PyErr_Fetch(&type_, &value_, &traceback_);
}

CallIntoPython::~CallIntoPython() {
  if (PyErr_Occurred() != nullptr &&
      PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0) {
    PyErr_SetInterrupt();
  }
  PyErr_Restore(type_, value_, traceback_);
  PyGILState_Release(gil_);
}

Ref importFrom(const char* module, const char* name) {
  const Ref imported(PyImport_ImportModule(module));
  return Ref(imported ? PyObject_GetAttrString(imported.get(), name) : nullptr);
}

} // namespace recscope::python
