#include "python/reader/steps.h"

#include "python/reader/memory.h"
#include "recording/analysis/samples.h"

namespace recscope::python {
namespace {

py::dict seriesOf(const recording::Figures& figures) {
  static const auto& names = *new py::list(listOf(
      recording::kSeries, [](const auto& each) { return py::str(each.name); }));
  py::dict named;
  for (size_t i = 0; i < recording::kSeries.size(); ++i) {
    named[names[i]] = figures.series[i];
  }
  return named;
}

py::tuple describeGroup(const recording::StepGroup& group) {
  return py::make_tuple(
      group.kind,
      group.steps,
      group.first_step,
      group.figures.phases.ns,
      group.figures.device_phases.ns,
      group.figures.idle_phases.ns,
      seriesOf(group.figures),
      group.slowest_step,
      group.slowest_ns,
      decode({group.slowest_args.data(), group.slowest_args_bytes}));
}

py::list windows(const StepFacts& facts) {
  return listOf(facts.contents.windows, [&](const recording::Window& window) {
    return py::make_tuple(
        window.first_step,
        facts.unixNs(window.start_ns),
        facts.unixNs(window.end_ns),
        seriesOf(window.figures()),
        listOf(window.groups(), &describeGroup));
  });
}

py::list recent(const StepFacts& facts) {
  return listOf(facts.contents.recent, [&](const recording::StepRecord& step) {
    const recording::Figures& figures = step.figures;
    return py::make_tuple(
        step.number - 1,
        facts.unixNs(step.start_ns),
        figures.phases.ns,
        figures[recording::Series::DeviceSteps] != 0
            ? py::cast(figures.device_phases.ns)
            : py::none(),
        figures[recording::Series::DeviceSteps] != 0 &&
                figures[recording::Series::ProbedSteps] != 0
            ? py::cast(figures.idle_phases.ns)
            : py::none(),
        figures[recording::Series::InputSamples],
        figures[recording::Series::InputTokens],
        figures[recording::Series::RssBytes]);
  });
}

py::list inputs(const StepFacts& facts) {
  return listOf(facts.contents.recent, [](const recording::StepRecord& step) {
    return py::make_tuple(
        step.number - 1, step.figures[recording::Series::InputElements]);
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
      frame.owner != recording::Owner::User,
      decode(frame.module));
}

py::list samples(const StepFacts& facts) {
  std::vector<recording::SampleCell> cells = facts.contents.samples;
  std::erase_if(cells, [](const recording::SampleCell& cell) {
    return cell.key.stage == recording::Stage::DeviceIdle;
  });
  return listOf(cells, [](const recording::SampleCell& cell) {
    const auto& [python, operators, native, waiting] = cell.ns;
    return py::make_tuple(
        cell.key.frame,
        static_cast<int>(cell.key.phase),
        static_cast<int>(cell.key.stage),
        static_cast<bool>(cell.key.is_idle),
        python + operators + native + waiting);
  });
}

py::tuple breakDown(
    const StepFacts& facts,
    const std::vector<std::tuple<size_t, size_t, double>>& given) {
  std::vector<recording::Weight> weights;
  weights.reserve(given.size());
  for (const auto& [window, group, times] : given) {
    weights.push_back({window, group, times});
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

py::list lines(const StepFacts& facts) {
  return listOf(recording::sampledLines(facts.contents), [](const auto& line) {
    return py::make_tuple(
        line.frame,
        static_cast<int>(line.stage),
        static_cast<int>(line.phase),
        line.is_idle,
        line.is_import,
        line.ns,
        line.operator_ns);
  });
}

py::list loading(const StepFacts& facts) {
  return listOf(recording::loading(facts.contents), [](const auto& each) {
    return py::make_tuple(
        each.frame,
        static_cast<int>(each.phase),
        each.is_fetch,
        each.ns,
        each.waiting_ns);
  });
}

py::list spots(const StepFacts& facts, int stage, int operators) {
  return listOf(
      recording::spots(
          facts.contents,
          static_cast<recording::Stage>(stage),
          static_cast<recording::Operators>(operators)),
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

py::tuple describeCloseUp(const recording::CloseUp& of) {
  const recording::CloseUpHead& head = of.head;
  const auto text = [&](recording::TextSpan span) {
    return decode(of.textOf(span));
  };
  const auto line = [&](const recording::CloseUpLine& row) {
    return py::make_tuple(
        text(row.file), row.line, text(row.function), row.is_library != 0);
  };
  const auto layer = [&](const recording::CloseUpLayer& row) {
    return py::make_tuple(
        row.parent,
        row.line,
        text(row.name),
        text(row.module_class),
        row.calls,
        row.forward_ns);
  };
  const auto call = [&](const recording::CloseUpOperator& row) {
    return py::make_tuple(
        row.parent,
        row.layer,
        row.line,
        static_cast<int>(row.phase),
        row.is_node != 0,
        row.is_rerun != 0,
        text(row.name),
        text(row.arguments),
        row.calls,
        row.self_ns,
        row.lead_ns,
        row.transfer,
        row.device_ns,
        row.idle_ns);
  };
  return py::make_tuple(
      listOf(of.lines, line),
      listOf(of.layers, layer),
      listOf(of.operators, call),
      head.step,
      head.turn,
      head.phases.ns,
      head.calls,
      head.input_elements,
      head.tokens,
      head.padding,
      head.spare_padding,
      head.padded_length,
      head.precisions,
      head.is_timed_on_device != 0);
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
