#include <span>

#include "python/csrc/bindings.h"
#include "python/csrc/early_sampler.h"
#include "python/csrc/forks.h"
#include "python/csrc/inputs.h"
#include "python/csrc/outermost_calls.h"
#include "python/csrc/sampler.h"
#include "recording/format/steps.h"

namespace recscope::python {
namespace {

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
      totals.rss_bytes,
      totals.probed_steps,
      totals.device_idle_ns);
}

void useDevice(
    std::string_view name,
    bool is_timed,
    std::string_view model,
    std::string_view bus_id,
    uint32_t capability,
    bool uses_tf32,
    uint64_t memory_bytes,
    uint64_t reserved_bytes) {
  const RecscopeDevice device{
      textOf(name),
      is_timed,
      textOf(model),
      textOf(bus_id),
      capability,
      uses_tf32,
      memory_bytes,
      reserved_bytes};
  check(plugin.use_device(&device));
}

uint64_t beginReplay(uint64_t graph, bool trains) {
  return plugin.begin_call_phase(
      trains ? RecscopePhase::TrainingReplay : RecscopePhase::Replay,
      /*model=*/1,
      graph,
      /*input=*/nullptr,
      /*list_length=*/0);
}

void setLibraryRoots(const std::vector<std::pair<std::string, size_t>>& given) {
  std::vector<RecscopeLibraryRoot> roots;
  roots.reserve(given.size());
  for (const auto& [prefix, root_bytes] : given) {
    roots.push_back({textOf(prefix), root_bytes});
  }
  check(plugin.set_library_roots(roots.data(), roots.size()));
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
  py::enum_<RecscopeCloseUps>(module, "CloseUps")
      .value("NEVER", RecscopeCloseUps::Never)
      .value("SCHEDULED", RecscopeCloseUps::Scheduled)
      .value("ALWAYS", RecscopeCloseUps::Always);
  module.def("set_close_ups", plugin.set_close_ups);
  module.def("current_origin", plugin.current_origin);
  module.def("begin_phase", plugin.begin_phase);
  module.def(
      "end_phase", [](uint64_t token) { plugin.end_phase(token, false); });
  module.def("note_optimizer", plugin.note_optimizer);
  module.def("end_step", plugin.end_step);
  module.def("begin_training", plugin.begin_training);
  module.def("end_training", plugin.end_training);
  module.def("step_totals", &stepTotals);
  module.def("expect_optimizer", plugin.expect_optimizer);
  module.def("note_thread", plugin.note_thread);
  module.def("note", [](std::string_view key, std::string_view json) {
    plugin.note(textOf(key), textOf(json));
  });
  module.def("count_graph_edges", [](uintptr_t parameter) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): torch gives it as a number
    return plugin.count_graph_edges(reinterpret_cast<void*>(parameter));
  });
  module.def("is_library", [](const py::bytes& file) {
    return plugin.is_library(textOf(std::string_view(file)));
  });
  module.def("note_birth", [](uint64_t birth_ns) {
    plugin.note_birth(birth_ns);
    handOverEarlySamples();
  });
  module.def("set_library_roots", &setLibraryRoots);
  module.def("on_collection", &onCollection);
  module.def("mark_outermost_calls", [](py::handle look) {
    markOutermostCalls(look.is_none() ? nullptr : look.ptr());
  });
  module.def("learn_tensor_layout", [](py::handle example, uintptr_t address) {
    return learnTensorLayout(example.ptr(), address);
  });
  module.def("use_device", &useDevice);
  module.def("begin_replay", &beginReplay);
  module.def("begin_graph_capture", plugin.begin_graph_capture);
  module.def("end_graph_capture", plugin.end_graph_capture);
  module.def("enable_sampling", [] {
    std::string obstacle = checkSampling();
    // The sampler is set even if sampling is off, since the heartbeat starts
    // only once there is one.
    plugin.set_sampler(&sample);
    return obstacle;
  });
  module.def("end_sampling", [] { plugin.set_sampler(nullptr); });
  module.def("before_fork", &beforeFork);
  module.def("after_fork_in_parent", &afterForkInParent);
}

} // namespace recscope::python
