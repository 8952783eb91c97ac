// recscope._reader, which needs neither torch nor the plugin. _reader.pyi has
// the types of its functions, and rows.h says how their results are made.

#include "python/csrc/convert.h"

#include <pybind11/functional.h>

#include "python/reader/ending.h"
#include "python/reader/memory.h"
#include "python/reader/process.h"
#include "python/reader/ranks.h"
#include "python/reader/steps.h"
#include "python/reader/tree.h"
#include "recording/analysis/collective_times.h"
#include "recording/analysis/paces.h"
#include "recording/export/chrome_trace.h"
#include "recording/format/sampling.h"
#include "recording/publish/run_files.h"

namespace recscope::python {
namespace {

using recording::Contents;
using recording::Event;
using recording::Process;
using recording::Run;
using recording::Tree;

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
          return std::make_shared<const Run>(path, options);
        }()),
        on_problem_([tell = std::move(on_problem)](const std::string& text) {
          tell(decode(text));
        }) {}

  Reader withGroups(const std::vector<std::vector<uint32_t>>& groups) const {
    Reader grouped = *this;
    grouped.groups_ = run_->tree().addUp(groups);
    return grouped;
  }

  py::list nodes() const {
    return listOf(run_->tree().nodes(), &describeNode);
  }

  py::dict stats() const {
    py::dict figures;
    for (const Tree::Row& row : run_->tree().stats()) {
      figures[py::int_(row.node)] = describeFigures(row);
    }
    return figures;
  }

  py::list groupStats() const {
    return listOf(groups_, [](const Tree::Group& group) {
      return describeFigures(group.row);
    });
  }

  /// Describes each node of the tree, and then each group.
  template <auto Describe>
  py::list byNode() const {
    py::list list = listOf(run_->tree().nodes(), Describe);
    for (const Tree::Group& group : groups_) {
      list.append(Describe(group.sum));
    }
    return list;
  }

  py::list processes() const {
    return listOf(run_->processes(), &describeProcess);
  }

  template <std::vector<Event> Contents::* List>
  py::list eventsByProcess() const {
    return listOf(run_->processes(), [](const Process& process) {
      return describeEvents(process, process.contents.*List);
    });
  }

  template <auto Describe>
  py::object ofProcess(size_t index) const {
    return Describe(processAt(index));
  }

  py::bytes file(size_t index) const {
    return processAt(index).file.native();
  }

  py::list scopes(size_t index, size_t limit) const {
    return describeScopes(processAt(index), limit);
  }

  py::list latest(size_t index) const {
    const Process& process = processAt(index);
    const auto event = process.latest(on_problem_);
    return describeEvents(
        process, event ? std::span(&*event, 1) : std::span<const Event>());
  }

  /// Given two Unix times, it leaves out the finished scopes that were not open
  /// at any moment between them.
  py::object events(
      size_t index,
      std::optional<std::pair<int64_t, int64_t>> between) const {
    const Process& process = processAt(index);
    recording::Period period;
    if (between) {
      const auto epoch_ns = static_cast<uint64_t>(process.identity().epoch_ns);
      period = {between->first - epoch_ns, between->second - epoch_ns};
    }
    const auto all = process.events(on_problem_, period);
    return makeRow(
        "snapshot.Events",
        {{"open", describeEvents(process, all.open)},
         {"finished", describeEvents(process, all.finished)}});
  }

  py::list keptEvents(size_t index) const {
    const Process& process = processAt(index);
    return listOf(process.events(on_problem_).kept, [&](const auto& events) {
      return describeEvents(process, events);
    });
  }

  StepFacts steps(size_t index) const {
    const Process& process = processAt(index);
    return {
        process.steps(on_problem_), process.nodes, process.identity().epoch_ns};
  }

  StepFacts stacks(size_t index) const {
    const Process& process = processAt(index);
    return {process.fetch(&recording::readStacks, on_problem_), process.nodes};
  }

  recording::RankComparison paces() const {
    return {*run_, on_problem_};
  }

  void writeTrace(
      const py::function& write,
      std::optional<int32_t> rank,
      bool is_slowest_only) const {
    recording::writeChromeTrace(
        *run_,
        {.rank = rank, .is_slowest_only = is_slowest_only},
        // A backslash escape for a stray byte would not be valid in JSON.
        [&](std::string_view piece) { write(decode(piece, "replace")); },
        on_problem_);
  }

  const Run& run() const {
    return *run_;
  }

 private:
  const Process& processAt(size_t index) const {
    return run_->processes().at(index);
  }

  std::shared_ptr<const Run> run_; // The readers from withGroups share it.
  recording::OnProblem on_problem_;
  std::vector<Tree::Group> groups_;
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
  module.def("columns", &describeColumns);
  module.def("prepare_directory", [](const std::string& path) {
    return py::bytes(recording::prepareDirectory(path).native());
  });
  module.def("publish_leftovers", &recording::publishLeftovers, "run"_a = 0);
  module.def("sample_pause_ns", &recording::samplePauseNs);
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
      .def(
          "other_attempts",
          [](const Reader& self) { return self.run().otherAttempts(); })
      .def("losses", [](const Reader& self) { return self.run().losses(); })
      .def(
          "problems",
          [](const Reader& self) {
            return listOf(self.run().problems(), &toPython<std::string>);
          })
      .def(
          "collective_times",
          [](const Reader& self) { return collectiveTimes(self.run()); })
      .def("nodes", &Reader::nodes)
      .def("stats", &Reader::stats)
      .def("histograms", &Reader::byNode<&describeHistogram>)
      .def("kernels", &Reader::byNode<&describeKernels>)
      .def("with_groups", &Reader::withGroups)
      .def("group_stats", &Reader::groupStats)
      .def("processes", &Reader::processes)
      .def("open", &Reader::eventsByProcess<&Contents::open>)
      .def("kept", &Reader::eventsByProcess<&Contents::kept>)
      .def("accelerators", &Reader::ofProcess<&describeAccelerators>)
      .def("file", &Reader::file)
      .def("kernel_times", &Reader::ofProcess<&describeKernelTimes>)
      .def("life", &Reader::ofProcess<&describeLife>)
      .def("numbering", &Reader::ofProcess<&describeNumbering>)
      .def("pressure", &Reader::ofProcess<&describePressure>)
      .def("pulse", &Reader::ofProcess<&describePulse>)
      .def("scopes", &Reader::scopes)
      .def("waiting", &Reader::ofProcess<&describeWaiting>)
      .def("steps", &Reader::steps)
      .def("stacks", &Reader::stacks)
      .def("paces", &Reader::paces, py::keep_alive<0, 1>())
      .def("latest", &Reader::latest)
      .def("events", &Reader::events, "process"_a, "between"_a = py::none())
      .def("kept_events", &Reader::keptEvents)
      .def(
          "write_trace",
          &Reader::writeTrace,
          "write"_a,
          "rank"_a = py::none(),
          "slowest"_a = false);
}

} // namespace recscope::python
