// Makes the rows that Python gets from the reader. A row's class in
// python/recscope/_reading is its only declaration: that has the names, the
// order and the types of its fields. C++ gives each value by its field's name.
#pragma once

#include "python/csrc/convert.h"

#include <algorithm>
#include <span>

namespace recscope::python {

/// Text becomes a str even if it is not UTF-8, and an enum becomes an int.
template <typename T>
py::object toPython(const T& value) {
  if constexpr (std::is_base_of_v<py::object, T>) {
    return value;
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return decode(value);
  } else if constexpr (std::is_enum_v<T>) {
    return py::int_(static_cast<int>(value));
  } else {
    return py::cast(value);
  }
}

struct Field {
  template <typename T>
  Field(std::string_view name, const T& value)
      : name(name), value(toPython(value)) {}

  std::string_view name;
  py::object value;
};

/// Returns an instance of a NamedTuple or a dataclass. `type` is a literal such
/// as "memory.Limit", for the class Limit in _reading/memory.py. Raises
/// TypeError unless `fields` names exactly the fields of that class, in any
/// order. Even a field that has a default must be given.
py::object makeRow(std::string_view type, std::initializer_list<Field> fields);

/// Returns None unless `is_known`.
template <typename T>
py::object noneUnless(bool is_known, const T& value) {
  return is_known ? toPython(value) : py::none();
}

/// The text in a fixed array, which ends at a zero unless it fills the array.
inline std::string_view textIn(std::span<const char> array) {
  return {array.begin(), std::ranges::find(array, '\0')};
}

} // namespace recscope::python
