// The pybind11 helpers that the extensions _C and _reader share.
#pragma once

// This keeps our pybind11 state apart from torch's, whichever is imported
// first.
#define PYBIND11_COMPILER_TYPE "_recscope"

// This header comes first, since it configures Python.h.
#include "python/csrc/python.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <system_error>

namespace recscope::python {

namespace py = pybind11;

/// Decodes UTF-8 leniently, since C++ may name a scope with any bytes.
inline py::str decode(
    std::string_view text,
    const char* errors = "backslashreplace") {
  PyObject* decoded =
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): sized
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), errors);
  if (decoded == nullptr) {
    throw py::error_already_set();
  }
  return py::reinterpret_steal<py::str>(decoded);
}

template <typename Items, typename Convert>
py::list listOf(Items&& items, Convert convert) {
  py::list list;
  for (const auto& item : std::forward<Items>(items)) {
    list.append(convert(item));
  }
  return list;
}

/// Sets the OSError for `error_number` as the current exception.
inline void setFileError(int error_number, std::string_view path) {
  py::set_error(
      PyExc_OSError,
      py::make_tuple(
          error_number,
          std::generic_category().message(error_number),
          py::module_::import("os").attr("fsdecode")(py::bytes(path))));
}

} // namespace recscope::python
