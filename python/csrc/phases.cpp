#include <span>

#include "python/csrc/bindings.h"
#include "python/csrc/hooks.h"
#include "python/csrc/module_calls.h"
#include "python/csrc/sampler.h"
#include "recording/format/steps.h"

namespace recscope::python {
namespace {

// Set where the optimizer's step is compiled, which drops its label.
bool backward_ends_step = false;

struct EndAside {
  void operator()(RecscopeAside* aside) const {
    plugin.end_aside(aside);
  }
};

using Aside = std::unique_ptr<RecscopeAside, EndAside>;

py::object
call(py::handle function, const py::args& args, const py::kwargs& keywords) {
  PyObject* result = orWaitForExit([&] {
    return PyObject_Call(function.ptr(), args.ptr(), keywords.ptr());
  });
  if (result == nullptr) {
    throw py::error_already_set();
  }
  return py::reinterpret_steal<py::object>(result);
}

py::object rerun(
    uint64_t origin,
    py::handle function,
    const py::args& args,
    const py::kwargs& keywords) {
  const Aside aside(plugin.begin_aside(RecscopeAsideKind::Rerun, origin));
  return call(function, args, keywords);
}

// Calls `function` under `scope`, a value of the variable that follows tasks.
py::object callUnder(
    py::handle scope,
    py::handle function,
    const py::args& args,
    const py::kwargs& keywords) {
  const Ref before = exchangeHanded(scope.ptr());
  const auto restore = [](PyObject* value) { exchangeHanded(value); };
  const std::unique_ptr<PyObject, decltype(restore)> restoring(before.get());
  const Aside work(
      scope.is_none() ? nullptr
                      : plugin.begin_aside(RecscopeAsideKind::HandedWork, 0));
  return call(function, args, keywords);
}

Aside asideFor(RecscopePhase phase) {
  // A compiler runs backward passes too, to trace them.
  if (phase == RecscopePhase::Backward && !plugin.is_making_graph()) {
    return Aside(plugin.begin_aside(RecscopeAsideKind::BackwardPass, 0));
  }
  return Aside(
      phase == RecscopePhase::Communication
          ? plugin.begin_aside(RecscopeAsideKind::Communication, 0)
          : nullptr);
}

// A function whose calls are a phase. It adds no frame to a traceback.
struct InPhase {
  RecscopePhase phase;
  py::object function;

  py::object operator()(const py::args& args, const py::kwargs& keywords)
      const {
    std::optional<OpenPhase> open(phase);
    const bool counts = open->counts();
    Aside aside = asideFor(phase);
    py::object result = call(function, args, keywords);
    aside.reset();
    if (phase == RecscopePhase::OptimizerStep && args.size() > 1) {
      // A method of a gradient scaler, which is given the optimizer.
      plugin.note_optimizer(reinterpret_cast<uintptr_t>(args[1].ptr()));
    }
    open.reset();
    // Not for torch.autograd.grad.
    if (backward_ends_step && counts && phase == RecscopePhase::Backward &&
        PyDict_GetItemString(keywords.ptr(), "accumulate_grad") == Py_True) {
      plugin.end_step();
    }
    return result;
  }
};

void onCollection(std::string_view moment, const py::dict& details) {
  if (moment == "start") {
    plugin.begin_collection(details["generation"].cast<int>() == 2);
  } else {
    plugin.end_collection();
  }
}

py::object stepTotals(uint64_t first) {
  RecscopeStepTotals totals{};
  if (!plugin.step_totals(first, &totals)) {
    return py::none();
  }
  const auto byName = [](std::span<const uint64_t> ns) {
    constexpr auto kLast =
        static_cast<size_t>(recording::Phase::EvaluationData);
    py::dict named;
    for (size_t i = 0; i < kLast; ++i) {
      const bool takes_last =
          recording::Phase(i) == recording::Phase::Evaluation;
      named[py::str(recording::kPhaseNames[i])] =
          ns[i] + (takes_last ? ns[kLast] : 0);
    }
    return named;
  };
  return py::make_tuple(
      totals.steps,
      byName(totals.phases),
      totals.device_steps,
      byName(totals.device_phases),
      totals.longest_ns,
      totals.rss_bytes);
}

} // namespace

void bindPhases(py::module_& module) {
  py::enum_<RecscopePhase>(module, "Phase")
      .value("DATA", RecscopePhase::Data)
      .value("BACKWARD", RecscopePhase::Backward)
      .value("OPTIMIZER_STEP", RecscopePhase::OptimizerStep)
      .value("CHECKPOINT", RecscopePhase::Checkpoint)
      .value("COMPILE", RecscopePhase::Compile)
      .value("COMMUNICATION", RecscopePhase::Communication);
  py::class_<InPhase>(module, "InPhase", py::dynamic_attr())
      .def(py::init<RecscopePhase, py::object>())
      .def("__call__", &InPhase::operator())
      .def("__reduce__", [](py::handle self) -> py::object {
        return self.attr("__qualname__");
      });
  module.def("as_method", [](py::handle callable) {
    return py::reinterpret_steal<py::object>(
        PyInstanceMethod_New(callable.ptr()));
  });
  module.def("current_origin", plugin.current_origin);
  module.def("rerun", &rerun);
  module.def("call_under", &callUnder);
  module.def("begin_phase", plugin.begin_phase);
  module.def("end_phase", plugin.end_phase);
  module.def("note_optimizer", plugin.note_optimizer);
  module.def("end_step", plugin.end_step);
  module.def("begin_training", plugin.begin_training);
  module.def("end_training", plugin.end_training);
  module.def("step_totals", &stepTotals);
  module.def("end_steps_at_backward", [](bool is_on) {
    return std::exchange(backward_ends_step, is_on);
  });
  module.def("on_collection", &onCollection);
  module.def("mark_outermost_calls", [](py::handle look) {
    markOutermostCalls(look.is_none() ? nullptr : look.ptr());
  });
  module.def("use_device", [](std::string_view device, bool is_timed) {
    check(plugin.use_device(textOf(device), is_timed));
  });
  module.def("begin_graph_capture", plugin.begin_graph_capture);
  module.def("end_graph_capture", plugin.end_graph_capture);
  module.def("enable_sampling", [] { plugin.set_sampler(&sample); });
  module.def("end_sampling", [] {
    plugin.set_sampler(nullptr);
    plugin.pause_threads();
  });
  module.def("before_fork", &beforeFork);
  module.def("after_fork_in_parent", &afterForkInParent);
}

} // namespace recscope::python
