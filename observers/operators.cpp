// Observing and recording for a process that has torch.ops and no recscope
// package.

#include <c10/util/env.h>
#include <torch/custom_class.h>
#include <torch/library.h>

#include <mutex>

#include "classes/registration.h"
#include "classes/torch_private.h"
#include "observers/inputs.h"
#include "observers/kinds.h"
#include "observers/recorder.h"

namespace recscope::observers {
namespace {

using Strings = std::vector<std::string>;

// Operators cannot take callbacks, so this observer queues what has ended.
class EventQueue final : public torch::CustomClassHolder {
 public:
  // path, args, kind, sequence_nr, thread_id, duration_ns
  using Row = std::tuple<
      Strings,
      std::optional<std::string>,
      std::string,
      int64_t,
      int64_t,
      int64_t>;

  EventQueue(const Strings& kinds, double sample, int64_t capacity)
      : capacity_(capacity),
        observer_(
            nullptr,
            [this](const Event& event) { add(event); },
            {.kinds = c10::fmap(kinds, &kindNamed), .sample = sample}) {}

  std::vector<Row> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(rows_, {});
  }

  int64_t dropped() {
    const std::scoped_lock lock(mutex_);
    return dropped_;
  }

  void remove() {
    observer_.remove();
  }

 private:
  void add(const Event& event) {
    const std::scoped_lock lock(mutex_);
    if (std::ssize(rows_) >= capacity_) {
      ++dropped_;
      return;
    }
    rows_.emplace_back(
        event.path(),
        event.args,
        nameOf(event.kind),
        event.sequence_nr,
        event.thread_id,
        event.duration_ns.value_or(0));
  }

  std::mutex mutex_;
  std::vector<Row> rows_;
  int64_t dropped_ = 0;
  int64_t capacity_;
  Observer observer_; // Last, so that it goes first.
};

c10::intrusive_ptr<EventQueue>
observe(const std::optional<Strings>& kinds, double sample, int64_t capacity) {
  return c10::make_intrusive<EventQueue>(
      kinds.value_or(Strings{"user"}), sample, capacity);
}

std::string expandHome(std::string path) {
  const auto home = c10::utils::get_env("HOME");
  return home && (path == "~" || path.starts_with("~/"))
      ? path.replace(0, 1, *home)
      : path;
}

void record(
    const std::string& directory,
    bool ops,
    const std::optional<std::string>& keep_slowest,
    bool gpu) {
  startRecorder(
      expandHome(directory),
      {.ops = ops, .keep_slowest = keep_slowest, .gpu = gpu});
}

void stopRecording() {
  stopRecorder(0);
}

using Numbers = c10::Dict<std::string, int64_t>;

void load(torch::jit::Stack& stack) {
  std::vector<Strings> paths;
  c10::List<Numbers> rows;
  for (const PathStats& row :
       loadStats(expandHome(stack.back().toStringRef()))) {
    Numbers numbers;
    const auto add = [&](const char* name, std::optional<uint64_t> value) {
      if (value) {
        numbers.insert(name, static_cast<int64_t>(*value));
      }
    };
    add("count", row.count);
    add("total_ns", row.total_ns);
    add("self_ns", row.self_ns);
    add("min_ns", row.min_ns);
    add("max_ns", row.max_ns);
    add("p50_ns", row.p50_ns);
    add("p90_ns", row.p90_ns);
    add("p99_ns", row.p99_ns);
    add("backward_ns", row.backward_ns);
    add("gpu_ns", row.gpu_ns);
    add("gpu_backward_ns", row.gpu_backward_ns);
    paths.push_back(row.path);
    rows.push_back(numbers);
  }
  stack.back() = paths;
  stack.emplace_back(std::move(rows));
}

thread_local std::vector<c10::IValue> offered_inputs;

void takeInputs(torch::jit::Stack& stack) {
  stack.emplace_back(
      c10::ivalue::Tuple::create(std::exchange(offered_inputs, {})));
}

const AtLoad registration([] {
  torch::class_<EventQueue>("recscope", "EventQueue")
      .def("take", &EventQueue::take)
      .def("dropped", &EventQueue::dropped)
      .def("remove", &EventQueue::remove);
  define(
      "observe(str[]? kinds=None, float sample=1.0, int capacity=65536) -> "
      "__torch__.torch.classes.recscope.EventQueue",
      torch::CppFunction(TORCH_FN(observe)));
  define(
      "record(str directory, bool ops=False, str? keep_slowest=None, bool "
      "gpu=False) -> ()",
      torch::CppFunction(TORCH_FN(record)));
  define("stop_recording() -> ()", torch::CppFunction(TORCH_FN(stopRecording)));
  torch_private::defineJitOperator(
      "recscope::load(str directory) -> (str[][], Dict(str, int)[])", &load);
  torch_private::defineJitOperator(
      "recscope::_take_inputs() -> Any", &takeInputs);
});

} // namespace

void offerInputs(const Event& event) {
  offered_inputs = event.inputs.vec();
}

} // namespace recscope::observers
