#include "python/csrc/layers.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <unordered_map>
#include <vector>

namespace recscope::python {
namespace {

struct LayerName {
  // The type detects a new module at the address of one that has died.
  const PyTypeObject* type = nullptr;
  std::string name;
  // A compiled model gets the class of the module that it wraps.
  std::string module_class;
};

// The GIL guards these two. The keys are only compared, since their modules may
// have died. `named_in` is the serial number of the close-up that the names are
// for.
auto& layer_names = *new std::unordered_map<const PyObject*, LayerName>;
uint64_t named_in = 0;

bool isNamed(PyObject* module) {
  const auto found = layer_names.find(module);
  return found != layer_names.end() && found->second.type == Py_TYPE(module);
}

void nameParts(PyObject* model) {
  std::vector<std::pair<Ref, std::string>> pending;
  pending.emplace_back(Ref(Py_NewRef(model)), "");
  while (!pending.empty()) {
    const auto [module, name] = std::move(pending.back());
    pending.pop_back();
    if (isNamed(module.get())) {
      continue;
    }
    const Ref state(PyObject_GenericGetDict(module.get(), nullptr));
    PyObject* parts =
        state ? PyDict_GetItemString(state.get(), "_modules") : nullptr;
    const char* module_class = Py_TYPE(module.get())->tp_name;
    const size_t first = pending.size();
    PyObject* key = nullptr;
    PyObject* part = nullptr;
    for (Py_ssize_t at = 0; parts != nullptr && PyDict_Check(parts) &&
         PyDict_Next(parts, &at, &key, &part) != 0;) {
      const char* text = PyUnicode_Check(key) ? PyUnicode_AsUTF8(key) : nullptr;
      if (text != nullptr && std::string_view(text) == "_orig_mod") {
        module_class = Py_TYPE(part)->tp_name;
        pending.emplace_back(Ref(Py_NewRef(part)), name);
      } else if (text != nullptr && part != Py_None) {
        pending.emplace_back(
            Ref(Py_NewRef(part)), name.empty() ? text : name + '.' + text);
      }
    }
    PyErr_Clear();
    std::reverse(
        pending.begin() + static_cast<ptrdiff_t>(first), pending.end());
    layer_names[module.get()] = {
        Py_TYPE(module.get()),
        name.empty() ? module_class : name,
        module_class};
  }
}

} // namespace

uint64_t OpenLayer::begin(PyObject* module, uint64_t serial) {
  if (plugin.is_making_graph()) {
    return 0;
  }
  std::chrono::nanoseconds spent{0};
  if (std::exchange(named_in, serial) != serial) {
    layer_names.clear();
  }
  if (!isNamed(module)) {
    const auto start = std::chrono::steady_clock::now();
    try {
      nameParts(module);
    } catch (const std::bad_alloc&) {
      return 0;
    }
    spent = std::chrono::steady_clock::now() - start;
  }
  const LayerName& named = layer_names[module];
  return plugin.begin_layer(
      textOf(named.name), textOf(named.module_class), spent.count());
}

} // namespace recscope::python
