#include "python/reader/rows.h"

#include <unordered_map>

namespace recscope::python {
namespace {

struct RowClass {
  py::object type;
  std::vector<std::string> fields;
};

RowClass importRowClass(std::string_view type) {
  const size_t dot = type.find('.');
  const auto module = "recscope._reading." + std::string(type.substr(0, dot));
  const py::object found =
      py::module_::import(module.c_str()).attr(py::str(type.substr(dot + 1)));
  // NamedTuples and dataclasses both list their fields under this name.
  return {found, found.attr("__match_args__").cast<std::vector<std::string>>()};
}

const RowClass& rowClassOf(std::string_view type) {
  // The GIL guards the map. It is never destroyed, since Python is gone by the
  // time that static destructors run.
  static auto& classes = *new std::unordered_map<std::string_view, RowClass>;
  const auto found = classes.find(type);
  return found != classes.end()
      ? found->second
      : classes.emplace(type, importRowClass(type)).first->second;
}

[[noreturn]] void throwMismatch(
    std::string_view type,
    std::span<const Field> given) {
  throw py::type_error(
      py::str("{} declares the fields {}, but recscope._reader gives {}")
          .format(
              type,
              rowClassOf(type).fields,
              listOf(given, [](const Field& field) { return field.name; }))
          .cast<std::string>());
}

} // namespace

py::object makeRow(std::string_view type, std::initializer_list<Field> fields) {
  const RowClass& declared = rowClassOf(type);
  if (fields.size() != declared.fields.size()) {
    throwMismatch(type, fields);
  }
  const py::tuple values(fields.size());
  for (size_t i = 0; i < fields.size(); ++i) {
    const std::string_view name = declared.fields[i];
    const Field* field = std::ranges::find(fields, name, &Field::name);
    if (field == fields.end()) {
      throwMismatch(type, fields);
    }
    PyTuple_SET_ITEM(values.ptr(), i, field->value.inc_ref().ptr());
  }
  // A NamedTuple's own constructor is Python code that only calls tuple's, and
  // some rows come in hundreds of thousands.
  auto* row_type = reinterpret_cast<PyTypeObject*>(declared.type.ptr());
  PyObject* row = PyType_IsSubtype(row_type, &PyTuple_Type) != 0
      ? PyTuple_Type.tp_new(row_type, py::make_tuple(values).ptr(), nullptr)
      : PyObject_CallObject(declared.type.ptr(), values.ptr());
  if (row == nullptr) {
    throw py::error_already_set();
  }
  return py::reinterpret_steal<py::object>(row);
}

} // namespace recscope::python
