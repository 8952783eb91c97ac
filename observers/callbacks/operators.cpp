// Lets a process observe through torch.ops alone, without the recscope package.

#include "observers/callbacks/operators.h"

#include <torch/custom_class.h>
#include <torch/library.h>

#include "classes/fork.h"
#include "classes/registration.h"
#include "classes/torch_private.h"
#include "observers/callbacks/kinds.h"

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
    const std::scoped_lock lock(forkSafeLock(this));
    return std::exchange(rows_, {});
  }

  int64_t dropped() {
    const std::scoped_lock lock(forkSafeLock(this));
    return dropped_;
  }

  void remove() {
    observer_.remove();
  }

 private:
  void add(const Event& event) {
    const std::scoped_lock lock(forkSafeLock(this));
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

  // forkSafeLock(this) guards these two.
  std::vector<Row> rows_;
  int64_t dropped_ = 0;
  int64_t capacity_;
  // Declared last, so that it is removed before the fields that it uses are
  // destroyed.
  Observer observer_;
};

c10::intrusive_ptr<EventQueue>
observe(const std::optional<Strings>& kinds, double sample, int64_t capacity) {
  return c10::make_intrusive<EventQueue>(
      kinds.value_or(Strings{"user"}), sample, capacity);
}

thread_local std::vector<c10::IValue> offered_inputs;

void takeInputs(torch::jit::Stack& stack) {
  stack.emplace_back(
      c10::ivalue::Tuple::create(std::exchange(offered_inputs, {})));
}

const AtLoad callbacks_registration([] {
  torch::class_<EventQueue>("recscope", "EventQueue")
      .def("take", &EventQueue::take)
      .def("dropped", &EventQueue::dropped)
      .def("remove", &EventQueue::remove);
  define(
      "observe(str[]? kinds=None, float sample=1.0, int capacity=65536) -> "
      "__torch__.torch.classes.recscope.EventQueue",
      torch::CppFunction(TORCH_FN(observe)));
  torch_private::defineJitOperator(
      "recscope::_take_inputs() -> Any", &takeInputs);
});

} // namespace

void offerInputs(const Event& event) {
  offered_inputs = event.inputs.vec();
}

} // namespace recscope::observers
