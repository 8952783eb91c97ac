#include "python/csrc/python.h"

namespace recscope::python {
namespace {

// A pending call, which the main thread makes between two of its instructions.
int raiseAgain(void* exception) {
  auto* error = static_cast<PyObject*>(exception);
  PyErr_Restore(
      Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
  return -1;
}

// Clears the current exception. If a signal handler raised it, this arranges
// for it to be raised again in the job's own code.
void passOnIfFromHandler() {
  PyObject* type = nullptr;
  PyObject* error = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  PyException_SetTraceback(error, traceback != nullptr ? traceback : Py_None);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  const Ref ask = importFrom("recscope._labels.signals", "is_from_a_handler");
  const Ref answer(ask ? PyObject_CallOneArg(ask.get(), error) : nullptr);
  if (answer.get() != Py_True || Py_AddPendingCall(&raiseAgain, error) != 0) {
    Py_DECREF(error);
  }
}

} // namespace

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
  if (PyErr_Occurred() != nullptr) {
    passOnIfFromHandler();
  }
  PyErr_Restore(type_, value_, traceback_);
  PyGILState_Release(gil_);
}

Ref importFrom(const char* module, const char* name) {
  const Ref imported(PyImport_ImportModule(module));
  return Ref(imported ? PyObject_GetAttrString(imported.get(), name) : nullptr);
}

} // namespace recscope::python
