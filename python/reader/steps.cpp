#include "python/reader/steps.h"

#include <numeric>

#include "python/reader/close_ups.h"
#include "python/reader/memory.h"
#include "recording/analysis/samples.h"

namespace recscope::python {
namespace {

using recording::Figures;
using recording::Series;

py::dict seriesOf(const Figures& figures) {
  // Every dict shares these keys. The list is never destroyed, since Python is
  // gone by the time that static destructors run.
  static const auto& names = *new py::list(listOf(
      recording::kSeries, [](const auto& each) { return py::str(each.name); }));
  py::dict named;
  for (size_t i = 0; i < recording::kSeries.size(); ++i) {
    named[names[i]] = figures.series[i];
  }
  return named;
}

// Only some of a group's steps may have been timed or probed on the device.
// This scales the times of those `measured` steps up to all `steps`.
auto scaledUp(
    const recording::PhaseTimes& times,
    uint64_t measured,
    uint64_t steps) {
  std::array<double, recording::kPhaseNames.size()> scaled{};
  std::ranges::transform(times.ns, scaled.begin(), [&](uint64_t ns) {
    return static_cast<double>(ns) * static_cast<double>(steps) /
        static_cast<double>(measured);
  });
  return scaled;
}

py::object describeGroup(
    const recording::StepGroup& group,
    std::pair<size_t, size_t> place) {
  const Figures& figures = group.figures;
  const uint64_t timed = figures[Series::DeviceSteps];
  const uint64_t probed = figures[Series::ProbedSteps];
  const auto phases = timed != 0
      ? scaledUp(figures.device_phases, timed, group.steps)
      : scaledUp(figures.phases, 1, 1);
  py::object idle_phases = py::none();
  if (probed != 0) {
    auto idle = scaledUp(figures.idle_phases, probed, group.steps);
    std::ranges::transform(idle, phases, idle.begin(), std::ranges::min);
    idle_phases = py::cast(idle);
  }
  const py::object host_phases = py::cast(figures.phases.ns);
  return makeRow(
      "steps.Group",
      {{"phases", timed != 0 ? py::cast(phases) : host_phases},
       {"series", seriesOf(figures)},
       {"steps", group.steps},
       {"place", place},
       {"kind", group.kind},
       {"first_step", group.first_step},
       {"host_phases", host_phases},
       {"idle_phases", idle_phases},
       {"slowest_step", group.slowest_step},
       {"slowest_ns", group.slowest_ns},
       {"slowest_args",
        std::string_view(
            group.slowest_args.data(), group.slowest_args_bytes)}});
}

py::list windows(const StepFacts& facts) {
  py::list list;
  for (const recording::Window& window : facts.contents.windows) {
    py::list groups;
    for (const recording::StepGroup& group : window.groups()) {
      groups.append(describeGroup(group, {list.size(), groups.size()}));
    }
    list.append(makeRow(
        "steps.StoredWindow",
        {{"first_step", window.first_step},
         {"start_ns", facts.unixNs(window.start_ns)},
         {"end_ns", facts.unixNs(window.end_ns)},
         {"series", seriesOf(window.figures())},
         {"groups", groups}}));
  }
  return list;
}

py::list recent(const StepFacts& facts) {
  return listOf(facts.contents.recent, [&](const recording::StepRecord& step) {
    const Figures& figures = step.figures;
    const bool is_timed = figures[Series::DeviceSteps] != 0;
    const bool is_probed = is_timed && figures[Series::ProbedSteps] != 0;
    return makeRow(
        "steps.RecentStep",
        {{"number", step.number - 1},
         {"start_ns", facts.unixNs(step.start_ns)},
         {"phases", figures.phases.ns},
         {"device_phases", noneUnless(is_timed, figures.device_phases.ns)},
         {"idle_phases", noneUnless(is_probed, figures.idle_phases.ns)},
         {"rows", figures[Series::InputSamples]},
         {"tokens", figures[Series::InputTokens]},
         {"rss_bytes", figures[Series::RssBytes]}});
  });
}

py::dict inputs(const StepFacts& facts) {
  py::dict elements;
  for (const recording::StepRecord& step : facts.contents.recent) {
    elements[py::int_(step.number - 1)] = step.figures[Series::InputElements];
  }
  return elements;
}

py::object frameOf(const StepFacts& facts, uint64_t id) {
  if (id == 0 || id >= facts.contents.frames.size()) {
    return py::none();
  }
  const recording::Frame& frame = facts.contents.frames[id];
  return makeRow(
      "frames.Frame",
      {{"parent", frame.parent},
       {"file", frame.file},
       {"line", frame.line},
       {"function", frame.function},
       {"is_library", frame.owner != recording::Owner::User},
       {"module", frame.module}});
}

py::list samples(const StepFacts& facts) {
  py::list list;
  for (const auto& [key, ns] : facts.contents.samples) {
    // The cells of this stage repeat time that other cells have too.
    if (key.stage != recording::Stage::DeviceIdle) {
      list.append(makeRow(
          "steps.Sample",
          {{"frame", key.frame},
           {"phase", key.phase},
           {"stage", key.stage},
           {"is_idle", key.is_idle},
           {"ns", std::accumulate(ns.begin(), ns.end(), uint64_t{0})}}));
    }
  }
  return list;
}

py::object breakDown(
    const StepFacts& facts,
    const std::vector<std::tuple<size_t, size_t, double>>& given) {
  std::vector<recording::Weight> weights;
  weights.reserve(given.size());
  for (const auto& [window, group, times] : given) {
    weights.push_back({window, group, times});
  }
  const auto scope = [&](const auto& entry) {
    const auto& [path, is_backward] = entry.first;
    return makeRow(
        "steps.ScopeTime",
        {{"node", facts.nodeOf(path)},
         {"is_backward", static_cast<bool>(is_backward)},
         {"ns", entry.second}});
  };
  const auto line = [](const auto& entry) {
    const auto& [frame, phase] = entry.first;
    return makeRow(
        "steps.LineTime",
        {{"frame", frame},
         {"phase", phase},
         {"ns", entry.second.ns},
         {"native_ns", entry.second.native_ns}});
  };
  const auto sum = recording::breakDown(facts.contents, weights);
  return makeRow(
      "steps.Breakdown",
      {{"scopes", listOf(sum.scopes, scope)},
       {"lines", listOf(sum.lines, line)}});
}

std::set<recording::FrameId> eventLoop(const StepFacts& facts) {
  return recording::eventLoop(facts.contents);
}

py::list lines(const StepFacts& facts) {
  return listOf(recording::sampledLines(facts.contents), [](const auto& line) {
    return makeRow(
        "steps.SampledLine",
        {{"frame", line.frame},
         {"stage", line.stage},
         {"phase", line.phase},
         {"is_idle", line.is_idle},
         {"is_import", line.is_import},
         {"ns", line.ns},
         {"operator_ns", line.operator_ns}});
  });
}

py::list loading(const StepFacts& facts) {
  return listOf(recording::loading(facts.contents), [](const auto& each) {
    return makeRow(
        "steps.Loading",
        {{"frame", each.frame},
         {"phase", each.phase},
         {"is_fetch", each.is_fetch},
         {"ns", each.ns},
         {"waiting_ns", each.waiting_ns}});
  });
}

py::list spots(const StepFacts& facts, int stage, int operators) {
  const auto found = recording::spots(
      facts.contents,
      static_cast<recording::Stage>(stage),
      static_cast<recording::Operators>(operators));
  return listOf(found, [&](const recording::Spot& spot) {
    return makeRow(
        "steps.Spot",
        {{"call", spot.call},
         {"frame", spot.frame},
         {"phase", spot.phase},
         {"node", facts.nodeOf(spot.path)},
         {"ns", spot.ns},
         {"waiting_ns", spot.waiting_ns}});
  });
}

py::list notes(const StepFacts& facts) {
  return listOf(facts.contents.notes, [](const recording::Note& note) {
    const std::string_view text(note.text.data(), note.bytes);
    return py::make_tuple(
        decode(text.substr(0, note.key_bytes)),
        decode(text.substr(note.key_bytes)));
  });
}

py::list closeUps(const StepFacts& facts) {
  return listOf(facts.contents.close_ups, &describeCloseUp);
}

} // namespace

void bindSteps(py::module_& module) {
  py::class_<StepFacts>(module, "StepFacts")
      .def("windows", &windows)
      .def("recent", &recent)
      .def("inputs", &inputs)
      .def("frame", &frameOf)
      .def("samples", &samples)
      .def("break_down", &breakDown)
      .def("event_loop", &eventLoop)
      .def("lines", &lines)
      .def("loading", &loading)
      .def("devices", &describeDevices)
      .def("close_ups", &closeUps)
      .def("notes", &notes)
      .def("spots", &spots);
}

} // namespace recscope::python
