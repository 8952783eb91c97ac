#include "python/csrc/outermost_calls.h"

#include <algorithm>
#include <array>
#include <bit>

#include "python/csrc/inputs.h"

namespace recscope::python {
namespace {

PyObject* look_at = nullptr; // The `look` of markOutermostCalls.
uint64_t outermost_calls = 0;
thread_local bool is_inside_call = false;

// The modules inside the wrappers, such as DDP, that most recently began to
// train. A job often evaluates the inner module directly. The pointers are only
// compared, and never followed.
std::array<const PyObject*, 8> wrapped{};

void noteWrapped(PyObject* wrapper) {
  for (size_t depth = 0; wrapper != nullptr && depth < 3; ++depth) {
    const Ref state(PyObject_GenericGetDict(wrapper, nullptr));
    PyErr_Clear();
    PyObject* children =
        state ? PyDict_GetItemString(state.get(), "_modules") : nullptr;
    wrapper = nullptr;
    for (const char* name : {"module", "_orig_mod"}) {
      if (children != nullptr && wrapper == nullptr && PyDict_Check(children)) {
        wrapper = PyDict_GetItemString(children, name);
      }
    }
    if (wrapper != nullptr) {
      // NOLINTNEXTLINE(modernize-use-ranges): that form is C++23
      std::shift_right(wrapped.begin(), wrapped.end(), 1);
      wrapped[0] = wrapper;
    }
  }
}

RecscopePhase phaseOfCall(ModuleEntry& entry) {
  const bool is_training = isTraining(entry).value_or(false);
  if (is_training != plugin.is_grad_enabled()) {
    return RecscopePhase::InferenceCall;
  }
  if (is_training) {
    if (!std::exchange(entry.was_trained, true)) {
      noteWrapped(entry.module);
    }
    return RecscopePhase::TrainingCall;
  }
  return entry.was_trained || std::ranges::count(wrapped, entry.module) != 0
      ? RecscopePhase::EvaluationCall
      : RecscopePhase::InferenceCall;
}

void lookAt(ModuleEntry& entry) {
  const bool is_new = entry.identity == 0;
  if (is_new) {
    entry.identity = newIdentity();
  }
  const CallIntoPython discards_errors;
  const Ref shape(orWaitForExit([&] {
    return PyObject_CallFunctionObjArgs(
        look_at, entry.module, is_new ? Py_True : Py_False, nullptr);
  }));
  if (is_new && shape && shape.get() != Py_None) {
    const uint64_t hash = PyLong_AsUnsignedLongLongMask(shape.get());
    for (const unsigned shift : {0, 6, 12}) {
      entry.model |= 1ULL << ((hash >> shift) % 64);
    }
  }
}

uint64_t
beginOutermostCall(ModuleEntry& entry, PyObject* args, PyObject* keywords) {
  is_inside_call = true;
  if (std::has_single_bit(++outermost_calls) || entry.identity == 0) {
    lookAt(entry);
  }
  return plugin.begin_call_phase(
      phaseOfCall(entry),
      entry.model,
      entry.identity,
      inputOf(args, keywords),
      firstListLength(args));
}

} // namespace

void markOutermostCalls(PyObject* look) {
  look_at = Py_XNewRef(look); // Never released: a thread may be calling it.
  outermost_calls = 0;
}

bool isOutermostCall() {
  return look_at != nullptr && !is_inside_call && !plugin.is_making_graph();
}

OutermostCall::OutermostCall(
    ModuleEntry& entry,
    PyObject* args,
    PyObject* keywords)
    : phase_(beginOutermostCall(entry, args, keywords)) {}

OutermostCall::~OutermostCall() {
  is_inside_call = false;
}

} // namespace recscope::python
