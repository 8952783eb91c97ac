#include "python/reader/steps.h"

#include "python/reader/memory.h"
#include "recording/analysis/samples.h"

namespace recscope::python {
namespace {

py::tuple describe(const recording::Profile& profile) {
  return py::make_tuple(
      profile.steps,
      profile.first_step,
      profile.compiling_steps,
      profile.phases.ns,
      profile.device_steps,
      profile.device_phases.ns,
      profile.usage.cpu_ns,
      profile.usage.queued_ns,
      profile.usage.throttled_ns,
      profile.slowest_step,
      profile.slowest_ns,
      decode({profile.slowest_args.data(), profile.slowest_args_bytes}));
}

py::list windows(const StepFacts& facts) {
  return listOf(facts.contents.windows, [&](const recording::Window& window) {
    return py::make_tuple(
        window.first_step,
        facts.unixNs(window.start_ns),
        facts.unixNs(window.end_ns),
        window.busy_ns,
        window.rss_bytes,
        describe(window.usual),
        describe(window.slow));
  });
}

py::list recent(const StepFacts& facts) {
  return listOf(facts.contents.recent, [&](const recording::StepRecord& step) {
    return py::make_tuple(
        step.number - 1,
        facts.unixNs(step.start_ns),
        step.phases.ns,
        step.has_device_phases != 0 ? py::cast(step.device_phases.ns)
                                    : py::none(),
        step.rss_bytes);
  });
}

py::object frameOf(const StepFacts& facts, uint64_t id) {
  if (id == 0 || id >= facts.contents.frames.size()) {
    return py::none();
  }
  const recording::Frame& frame = facts.contents.frames[id];
  return py::make_tuple(
      frame.parent,
      decode(frame.file),
      frame.line,
      decode(frame.function),
      frame.is_library);
}

py::list samples(const StepFacts& facts) {
  return listOf(facts.contents.samples, [](const recording::SampleCell& cell) {
    const auto& [python, operators, native, waiting] = cell.ns;
    return py::make_tuple(
        cell.key.frame,
        static_cast<int>(cell.key.phase),
        static_cast<int>(cell.key.stratum),
        python + operators + native + waiting);
  });
}

py::tuple breakDown(
    const StepFacts& facts,
    const std::vector<std::tuple<size_t, bool, double>>& given) {
  std::vector<recording::Weight> weights;
  weights.reserve(given.size());
  for (const auto& [window, is_slow, times] : given) {
    weights.push_back({window, is_slow, times});
  }
  const auto sum = recording::breakDown(facts.contents, weights);
  return py::make_tuple(
      listOf(
          sum.scopes,
          [&](const auto& entry) {
            const auto& [key, ns] = entry;
            return py::make_tuple(facts.nodeOf(key.first), key.second, ns);
          }),
      listOf(sum.lines, [](const auto& entry) {
        const auto& [key, line] = entry;
        return py::make_tuple(
            key.first, static_cast<int>(key.second), line.ns, line.native_ns);
      }));
}

std::set<recording::FrameId> eventLoop(const StepFacts& facts) {
  return recording::eventLoop(facts.contents);
}

py::list loading(const StepFacts& facts) {
  return listOf(recording::loading(facts.contents), [](const auto& each) {
    return py::make_tuple(
        each.frame, static_cast<int>(each.phase), each.is_fetch, each.ns);
  });
}

py::list spots(const StepFacts& facts, bool counts_operators) {
  return listOf(
      recording::spots(facts.contents, counts_operators),
      [&](const auto& spot) {
        return py::make_tuple(
            spot.call,
            spot.frame,
            static_cast<int>(spot.phase),
            facts.nodeOf(spot.path),
            spot.ns,
            spot.waiting_ns);
      });
}

} // namespace

void bindSteps(py::module_& module) {
  py::class_<StepFacts>(module, "StepFacts")
      .def("windows", &windows)
      .def("recent", &recent)
      .def("frame", &frameOf)
      .def("samples", &samples)
      .def("break_down", &breakDown)
      .def("event_loop", &eventLoop)
      .def("loading", &loading)
      .def("devices", &describeDevices)
      .def("spots", &spots);
}

} // namespace recscope::python
