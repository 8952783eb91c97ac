#include "python/csrc/inputs.h"

#include <algorithm>
#include <array>
#include <span>

namespace recscope::python {
namespace {

PyTypeObject* tensor_type = nullptr;
size_t impl_word = 0;

// The names that Transformers gives a model's main input, the preferred first.
// Names are needed because keywords come in any order, and a mask or a cache
// may be larger than the input.
constexpr std::array kInputKeywords = {
    "decoder_input_ids",
    "input_ids",
    "inputs_embeds",
    "pixel_values",
    "input_values",
    "input_features"};

// NOLINTNEXTLINE(misc-no-recursion): to a depth of three
const void* firstTensorIn(PyObject* value, int depth) {
  constexpr Py_ssize_t kMostItems = 8;
  if (PyObject_TypeCheck(value, tensor_type) != 0) {
    return reinterpret_cast<const void* const*>(value)[impl_word];
  }
  const void* found = nullptr;
  if (depth != 0 && (PyTuple_Check(value) || PyList_Check(value))) {
    const auto count = std::min(PySequence_Fast_GET_SIZE(value), kMostItems);
    for (Py_ssize_t i = 0; found == nullptr && i < count; ++i) {
      found = firstTensorIn(PySequence_Fast_GET_ITEM(value, i), depth - 1);
    }
  } else if (depth != 0 && PyDict_Check(value)) {
    size_t best = kInputKeywords.size() + 1;
    PyObject* key = nullptr;
    PyObject* item = nullptr;
    for (Py_ssize_t at = 0;
         at < 4 * kMostItems && PyDict_Next(value, &at, &key, &item) != 0;) {
      const void* tensor = firstTensorIn(item, depth - 1);
      const auto isKey = [&](const char* name) {
        return tensor != nullptr && PyUnicode_Check(key) &&
            PyUnicode_CompareWithASCIIString(key, name) == 0;
      };
      const size_t rank =
          std::ranges::find_if(kInputKeywords, isKey) - kInputKeywords.begin();
      if (tensor != nullptr && rank < best) {
        best = rank;
        found = tensor;
      }
    }
  }
  return found;
}

} // namespace

bool learnTensorLayout(PyObject* example, uintptr_t address) {
  const std::span words(
      reinterpret_cast<const uintptr_t*>(example),
      Py_TYPE(example)->tp_basicsize / sizeof(uintptr_t));
  impl_word = std::ranges::find(words, address) - words.begin();
  tensor_type = impl_word != words.size() ? Py_TYPE(example) : nullptr;
  return tensor_type != nullptr;
}

const void* inputOf(PyObject* args, PyObject* keywords) {
  if (tensor_type == nullptr) {
    return nullptr;
  }
  const void* found = firstTensorIn(args, 3);
  return found != nullptr || keywords == nullptr ? found
                                                 : firstTensorIn(keywords, 2);
}

} // namespace recscope::python
