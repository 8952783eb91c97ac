// Python.h, and the few conveniences that the extension needs around it.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <frameobject.h> // Python.h lacks it before 3.11.

#include <cxxabi.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <string_view>

namespace recscope::python {

struct Decref {
  void operator()(PyObject* object) const {
    Py_DECREF(object);
  }
};

/// An owned reference.
using Ref = std::unique_ptr<PyObject, Decref>;

/// The UTF-8 of a str or bytes, which is valid while both that object and this
/// one live. Lone surrogates are escaped. If memory runs out, this converts to
/// false and a Python error is set.
class Utf8 {
 public:
  explicit Utf8(PyObject* text) {
    if (PyUnicode_Check(text) && PyUnicode_IS_COMPACT_ASCII(text)) {
      view_ = {
          static_cast<const char*>(PyUnicode_DATA(text)),
          static_cast<size_t>(PyUnicode_GET_LENGTH(text))};
    } else {
      encode(text);
    }
  }

  explicit operator bool() const {
    return view_.data() != nullptr;
  }

  std::string_view operator*() const {
    return view_;
  }

  /// Returns what keeps the view valid. `text` is what this was made from.
  Ref releaseOwner(PyObject* text) {
    return escaped_ ? std::move(escaped_) : Ref(Py_NewRef(text));
  }

 private:
  void encode(PyObject* text);

  std::string_view view_;
  Ref escaped_;
};

/// Lets C++ call Python from anywhere. It takes the GIL, saves and later
/// restores any pending exception, and discards an exception that the call
/// raises. One that comes from a signal handler is raised again once the job's
/// own code runs.
class CallIntoPython {
 public:
  CallIntoPython();
  CallIntoPython(const CallIntoPython&) = delete;
  CallIntoPython& operator=(const CallIntoPython&) = delete;
  ~CallIntoPython();

 private:
  PyGILState_STATE gil_;
  PyObject* type_ = nullptr;
  PyObject* value_ = nullptr;
  PyObject* traceback_ = nullptr;
};

/// Returns `function()`, which may ask for the GIL. During its shutdown, the
/// interpreter ends a thread that asks for the GIL by unwinding its stack, and
/// our destructors would then run without the GIL. So such a thread instead
/// blocks here until the process exits, as it does anyway from Python 3.14 on.
template <typename Function>
auto orWaitForExit(Function function) {
  try {
    return function();
  } catch (const abi::__forced_unwind&) {
    while (true) {
      pause();
    }
  }
}

/// Lets other threads run Python for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  ~WithoutGil() {
    orWaitForExit([&] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_;
};

/// Imports `name` from `module`, to reach the parts of the package that are
/// written in Python.
Ref importFrom(const char* module, const char* name);

/// Casts a function for a PyMethodDef, whose flags tell CPython its real type.
template <typename Function>
PyCFunction asMethod(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

} // namespace recscope::python
