// recscope._reader, which needs neither torch nor the plugin.
// _reading/snapshot.py names the fields of each tuple.

#include "python/csrc/convert.h"

#include <pybind11/functional.h>

#include "python/reader/ending.h"
#include "python/reader/memory.h"
#include "python/reader/ranks.h"
#include "python/reader/steps.h"
#include "recording/analysis/collective_times.h"
#include "recording/analysis/kernel_times.h"
#include "recording/analysis/paces.h"
#include "recording/export/chrome_trace.h"
#include "recording/format/histogram.h"
#include "recording/publish/copies.h"

namespace recscope::python {
namespace {

using recording::Contents;
using recording::Event;
using recording::Process;
using recording::Run;
using recording::Tree;

py::list columns() {
  using py::literals::operator""_a;
  constexpr std::array kUnits = {"count", "ns", "text", "bytes"};
  constexpr std::array kSums = {
      "total", "charged", "least", "most", "percentile", "agreed", "held"};
  constexpr std::array kShown = {"always", "if measured", "in details"};
  return listOf(recording::kColumns, [&](const recording::Column& column) {
    return py::dict(
        "name"_a = column.name,
        "heading"_a = column.heading,
        "title"_a = column.title,
        "meaning"_a = column.meaning,
        "unit"_a = kUnits.at(static_cast<size_t>(column.unit)),
        "sum"_a = kSums.at(static_cast<size_t>(column.sum)),
        "shown"_a = kShown.at(static_cast<size_t>(column.shown)),
        "whole"_a = column.whole,
        "part_of"_a = column.part_of,
        "dropped"_a = column.dropped);
  });
}

py::object toPython(const recording::Figure& figure) {
  const auto* text = std::get_if<std::string>(&figure);
  return text != nullptr ? py::object(decode(*text)) : py::cast(figure);
}

std::optional<int32_t> rankOf(const Process& process) {
  const int32_t rank = process.identity().rank;
  return rank < 0 ? std::nullopt : std::optional(rank);
}

py::list describe(const Process& process, std::span<const Event> events) {
  const Contents& contents = process.contents;
  const auto is_scope = [](const Event& event) {
    return event.type == recording::RecordType::Scope;
  };
  py::list list;
  for (const Event& event : events) {
    if (is_scope(event)) {
      list.append(
          py::make_tuple(
              decode(contents.nameOf(event)),
              process.nodes[event.path],
              event.args ? py::object(decode(*event.args)) : py::none(),
              contents.unixNs(event.start_ns),
              event.end_ns == 0 ? std::nullopt
                                : std::optional(contents.unixNs(event.end_ns)),
              event.pid,
              event.tid,
              rankOf(process),
              event.task,
              contents.idleNs(event),
              event.suspended_since_ns != 0));
    }
  }
  return list;
}

class Reader {
 public:
  Reader(
      const std::string& path,
      py::function on_problem,
      std::optional<int32_t> rank,
      std::optional<int64_t> since_ns,
      std::function<void(size_t, size_t)> on_progress,
      std::optional<uint32_t> attempt)
      : run_([&] {
          const Run::Options options{
              .rank = rank,
              .since_unix_ns = since_ns.value_or(INT64_MIN),
              .attempt = attempt,
              .on_progress = std::move(on_progress)};
          const WithoutGil released;
          recording::publishLeftoversIn(path);
          return Run(path, options);
        }()),
        on_problem_([tell = std::move(on_problem)](const std::string& text) {
          tell(decode(text));
        }) {}

  py::list nodes() const {
    return listOf(run_.tree().nodes(), [](const Tree::Node& node) {
      return py::make_tuple(node.parent, decode(node.name));
    });
  }

  py::list stats() const {
    return listOf(run_.tree().stats(), [](const Tree::Row& row) {
      return py::make_tuple(row.node, listOf(row.figures, &toPython));
    });
  }

  py::list histograms() const {
    return listOf(run_.tree().nodes(), [](const Tree::Node& node) {
      return listOf(node.totals.buckets, [](const auto& bucket) {
        return py::make_tuple(
            recording::lowestOf(bucket.first),
            recording::lowestOf(bucket.first + 1),
            bucket.second);
      });
    });
  }

  py::list kernels() const {
    return listOf(run_.tree().nodes(), [](const Tree::Node& node) {
      return listOf(node.kernels, [](const auto& entry) {
        const auto& [kernel, totals] = entry;
        return py::make_tuple(
            decode(kernel.first), totals.count, totals.total_ns, kernel.second);
      });
    });
  }

  py::list processes() const {
    return listOf(run_.processes(), [](const Process& process) {
      const Contents& contents = process.contents;
      return py::make_tuple(
          decode(process.host()),
          process.identity().pid,
          rankOf(process),
          process.identity().world_size,
          process.identity().num_kept != 0,
          recording::kRoleNames.at(static_cast<size_t>(process.role)),
          contents.header.attempt,
          static_cast<int>(process.state),
          contents.unixNs(contents.first_ns),
          contents.unixNs(contents.last_ns),
          process.behind_ns);
    });
  }

  py::bytes file(size_t index) const {
    return run_.processes().at(index).file.native();
  }

  template <std::vector<Event> Contents::* List>
  py::list byProcess() const {
    return listOf(run_.processes(), [](const Process& process) {
      return describe(process, process.contents.*List);
    });
  }

  py::list latest(size_t index) const {
    const Process& process = run_.processes().at(index);
    const auto event = process.latest(on_problem_);
    return describe(
        process, event ? std::span(&*event, 1) : std::span<const Event>());
  }

  // The open scopes and the finished ones. Given two Unix times, it leaves out
  // the finished ones that were not open between them.
  py::tuple events(
      size_t index,
      std::optional<std::pair<int64_t, int64_t>> between) const {
    const Process& process = run_.processes().at(index);
    recording::Period period;
    if (between) {
      const auto epoch_ns = static_cast<uint64_t>(process.identity().epoch_ns);
      period = {between->first - epoch_ns, between->second - epoch_ns};
    }
    const auto all = process.events(on_problem_, period);
    return py::make_tuple(
        describe(process, all.open), describe(process, all.finished));
  }

  py::list keptEvents(size_t index) const {
    const Process& process = run_.processes().at(index);
    return listOf(process.events(on_problem_).kept, [&](const auto& events) {
      return describe(process, events);
    });
  }

  StepFacts steps(size_t index) const {
    const Process& process = run_.processes().at(index);
    return {
        process.steps(on_problem_), process.nodes, process.identity().epoch_ns};
  }

  StepFacts stacks(size_t index) const {
    const Process& process = run_.processes().at(index);
    return {process.fetch(&recording::readStacks, on_problem_), process.nodes};
  }

  py::tuple waiting(size_t index) const {
    return describeWaiting(run_.processes().at(index));
  }

  py::tuple pressure(size_t index) const {
    return describePressure(run_.processes().at(index));
  }

  py::list scopes(size_t index, size_t limit) const {
    return describeScopes(run_.processes().at(index), limit);
  }

  recording::Paces paces() const {
    return {run_, on_problem_};
  }

  py::tuple pulse(size_t index) const {
    const Contents& contents = run_.processes().at(index).contents;
    const recording::Pulse& pulse = contents.pulse;
    const bool is_stepping =
        pulse.progress_ns != 0 && pulse.phase < recording::kPhaseNames.size();
    return py::make_tuple(
        is_stepping && pulse.heartbeat_ns > pulse.progress_ns
            ? pulse.heartbeat_ns - pulse.progress_ns
            : 0,
        is_stepping ? pulse.phase : 0,
        pulse.stuck_frame,
        pulse.latest_frame,
        pulse.uses_device != 0,
        is_stepping || contents.has_steps);
  }

  py::list renumberings(size_t index) const {
    return listOf(
        run_.processes().at(index).contents.renumberings, [](const auto& each) {
          return py::make_tuple(each.index, each.number);
        });
  }

  py::tuple life(size_t index) const {
    const Contents& contents = run_.processes().at(index).contents;
    const recording::Life& life = contents.life;
    return py::make_tuple(
        contents.unixNs(life.birth_ns != 0 ? life.birth_ns : contents.first_ns),
        contents.unixNs(contents.last_ns),
        life.first_step_ns != 0
            ? std::optional(contents.unixNs(life.first_step_ns))
            : std::nullopt,
        life.suspended_ns,
        life.queued_at_first_step_ns,
        decode({life.step_name.data(), life.step_name_bytes}),
        life.birth_ns != 0);
  }

  py::tuple kernelTotals(size_t index) const {
    const auto [count, phases] =
        recording::kernelTimes(run_.processes().at(index).contents);
    return py::make_tuple(count, phases.ns);
  }

  py::tuple accelerators(size_t index) const {
    const auto& [count, capability, uses_tf32, memory, reserved, model] =
        run_.processes().at(index).contents.life.accelerators;
    return py::make_tuple(
        count,
        decode({model.begin(), std::ranges::find(model, '\0')}),
        capability,
        uses_tf32 != 0,
        memory,
        reserved);
  }

  void writeTrace(
      const py::function& write,
      std::optional<int32_t> rank,
      bool is_slowest_only) const {
    recording::writeChromeTrace(
        run_,
        {.rank = rank, .is_slowest_only = is_slowest_only},
        // A backslash escape for a stray byte would not be valid in JSON.
        [&](std::string_view piece) { write(decode(piece, "replace")); },
        on_problem_);
  }

  const Run& run() const {
    return run_;
  }

 private:
  const Run run_;
  const recording::OnProblem on_problem_;
};

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const std::filesystem::filesystem_error& error) {
    setFileError(error.code().value(), error.path1().native());
  } catch (const recording::FormatError& error) {
    py::set_error(PyExc_ValueError, decode(error.what()));
  }
}

} // namespace

// NOLINTNEXTLINE: the macro's own code
PYBIND11_MODULE(_reader, module) {
  using py::literals::operator""_a;
  py::register_local_exception_translator(&translate);
  module.def("columns", &columns);
  module.def("prepare_directory", [](const std::string& path) {
    return py::bytes(recording::prepareDirectory(path).native());
  });
  module.def("publish_leftovers", &recording::publishLeftovers, "run"_a = 0);
  module.def("run_after_python", &runAfterPython);
  bindSteps(module);
  bindRanks(module);
  py::class_<Reader>(module, "Reader")
      .def(
          py::init<
              const std::string&,
              py::function,
              std::optional<int32_t>,
              std::optional<int64_t>,
              std::function<void(size_t, size_t)>,
              std::optional<uint32_t>>(),
          "path"_a,
          "on_problem"_a,
          "rank"_a = py::none(),
          "since_ns"_a = py::none(),
          "on_progress"_a = py::none(),
          "attempt"_a = py::none())
      .def("nodes", &Reader::nodes)
      .def("stats", &Reader::stats)
      .def("histograms", &Reader::histograms)
      .def("kernels", &Reader::kernels)
      .def("processes", &Reader::processes)
      .def("open", &Reader::byProcess<&Contents::open>)
      .def("kept", &Reader::byProcess<&Contents::kept>)
      .def("latest", &Reader::latest)
      .def("events", &Reader::events, "process"_a, "between"_a = py::none())
      .def("kept_events", &Reader::keptEvents)
      .def("steps", &Reader::steps)
      .def("stacks", &Reader::stacks)
      .def("waiting", &Reader::waiting)
      .def("pressure", &Reader::pressure)
      .def("scopes", &Reader::scopes)
      .def("paces", &Reader::paces, py::keep_alive<0, 1>())
      .def(
          "other_attempts",
          [](const Reader& self) { return self.run().otherAttempts(); })
      .def("pulse", &Reader::pulse)
      .def("renumberings", &Reader::renumberings)
      .def("life", &Reader::life)
      .def("file", &Reader::file)
      .def("kernel_totals", &Reader::kernelTotals)
      .def("accelerators", &Reader::accelerators)
      .def(
          "write_trace",
          &Reader::writeTrace,
          "write"_a,
          "rank"_a = py::none(),
          "slowest"_a = false)
      .def("losses", [](const Reader& self) { return self.run().losses(); })
      .def(
          "collective_times",
          [](const Reader& self) { return collectiveTimes(self.run()); })
      .def("problems", [](const Reader& self) {
        return listOf(self.run().problems(), [](const std::string& text) {
          return decode(text);
        });
      });
}

} // namespace recscope::python
