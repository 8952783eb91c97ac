// C++ values and exceptions as Python's. Each returns null with an error set on
// failure.
#pragma once

#include <concepts>
#include <filesystem>
#include <functional>

#include "python/csrc/python.h"

namespace recscope::python {

/// C++ may name a scope with bytes that are not UTF-8.
inline PyObject* toPython(
    std::string_view text,
    const char* errors = "backslashreplace") {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it has the size
  return PyUnicode_DecodeUTF8(text.data(), std::ssize(text), errors);
}

template <std::integral Integer>
PyObject* toPython(Integer number) {
  if constexpr (std::is_same_v<Integer, bool>) {
    return PyBool_FromLong(number ? 1 : 0);
  } else if constexpr (std::is_signed_v<Integer>) {
    return PyLong_FromLongLong(number);
  } else {
    return PyLong_FromUnsignedLongLong(number);
  }
}

template <typename T>
PyObject* toPython(const std::optional<T>& value) {
  return value ? toPython(*value) : Py_NewRef(Py_None);
}

template <typename Items, typename Convert>
PyObject* toTuple(const Items& items, Convert convert) {
  Ref tuple(PyTuple_New(std::ssize(items)));
  if (!tuple) {
    return nullptr;
  }
  Py_ssize_t index = 0;
  for (const auto& item : items) {
    PyObject* converted = convert(item);
    if (converted == nullptr) {
      return nullptr;
    }
    PyTuple_SET_ITEM(tuple.get(), index++, converted);
  }
  return tuple.release();
}

template <typename Items>
PyObject* toTuple(const Items& items) {
  return toTuple(items, [](const auto& item) { return toPython(item); });
}

/// Thrown through C++ when Python's error is already set.
struct PythonError {};

/// Calls `function`, and raises in Python what it throws.
template <typename Function>
PyObject* guarded(Function function) {
  try {
    return function();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::filesystem::filesystem_error& error) {
    const Ref args(Py_BuildValue(
        "(isN)",
        error.code().value(),
        error.code().message().c_str(),
        PyUnicode_DecodeFSDefault(error.path1().c_str())));
    if (args) {
      PyErr_SetObject(PyExc_OSError, args.get());
    }
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    const bool is_bad_input =
        dynamic_cast<const std::invalid_argument*>(&error) != nullptr;
    if (const Ref message{toPython(error.what())}) {
      PyErr_SetObject(
          is_bad_input ? PyExc_ValueError : PyExc_RuntimeError, message.get());
    }
  }
  return nullptr;
}

/// Calls `function`, which must not touch Python, while other threads may.
template <typename Function>
auto withoutGil(Function function) {
  const std::unique_ptr<PyThreadState, void (*)(PyThreadState*)> saved(
      PyEval_SaveThread(), &PyEval_RestoreThread);
  return function();
}

} // namespace recscope::python
