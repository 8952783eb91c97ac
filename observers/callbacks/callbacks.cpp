// Implements recscope::Observer.

#include <ATen/record_function.h>
#include <recscope/recscope.h>

#include <cmath>
#include <condition_variable>
#include <mutex>
#include <random>

#include "classes/fork.h"
#include "classes/warning.h"
#include "observers/nesting.h"
#include "observers/record_fields.h"
#include "recording/format/posix.h"

namespace recscope {
namespace {

using observers::Nesting;
using observers::Stack;

// LibTorch's callbacks capture nothing, so each observer needs its own
// function.
constexpr size_t kMaxObservers = 32;

constexpr std::array<at::RecordScope, 4> kScopeOfKind = {
    at::RecordScope::USER_SCOPE,
    at::RecordScope::FUNCTION,
    at::RecordScope::BACKWARD_FUNCTION,
    at::RecordScope::TORCHSCRIPT_FUNCTION};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Observer::State holds these
struct ObservedScope final : at::ObserverContext {
  std::shared_ptr<Observer::State> state;
  std::shared_ptr<const Event> event;
  // A copy of `event` whose chain of parents leaves out those that have ended.
  // The hub's mutex guards it.
  std::shared_ptr<const Event> as_parent;
  const void* record = nullptr;
  Stack<ObservedScope>* stack = nullptr;
  bool is_sampled = false;
  std::chrono::steady_clock::time_point start;
};

struct Observer::State {
  Callback on_enter;
  Callback on_exit;
  ObserverOptions options;
  std::atomic<uint64_t> errors{0};

  // The hub's mutex guards the remaining fields.
  bool is_removed = false;
  std::vector<at::CallbackHandle> handles;
  Nesting<ObservedScope> nesting;
  std::minstd_rand sampler{std::random_device()()};
  size_t calls = 0; // How many callbacks are running.
  size_t removing_calls = 0; // How many of those wait in remove().
};

namespace {

using State = Observer::State;

struct Hub {
  // This is never held around a callback, nor while freeing what a user made.
  std::mutex mutex;
  std::condition_variable call_ended;
  std::array<std::shared_ptr<State>, kMaxObservers> slots;
};

// Leaked on purpose: other threads may be inside scopes as the process exits.
Hub& hub = *new Hub;

// A list of the callbacks that this thread is inside. They can nest, because a
// callback that ends a scope calls another.
struct Call {
  State* state;
  const Call* outer;
};
thread_local const Call* current_call = nullptr;

// Returns the key of the running task, or else of the thread. A thread's key is
// made from its number, since its address may go to a later thread. That key is
// odd, so that it equals no task's id and no record's address.
const void* currentContext() {
  if (const void* task = currentTask().id) {
    return task;
  }
  const uint64_t thread = (at::RecordFunction::currentThreadId() << 1U) | 1U;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only ever compared
  return reinterpret_cast<const void*>(thread);
}

// The caller has already counted this call in `state.calls`.
void call(
    State& state,
    const Observer::Callback& callback,
    const Event& event) {
  const Call frame{.state = &state, .outer = current_call};
  current_call = &frame;
  std::optional<std::string> failure;
  try {
    if (callback) {
      callback(event);
    }
  } catch (const std::exception& error) {
    failure = error.what();
  } catch (...) {
    failure = "an unknown exception";
  }
  current_call = frame.outer;
  if (failure && state.errors++ == 0) {
    warn("an observer threw, and is not reported again: " + *failure);
  }
  const std::scoped_lock lock(hub.mutex);
  --state.calls;
  if (state.is_removed) {
    hub.call_ended.notify_all();
  }
}

std::shared_ptr<Event>
describe(const at::RecordFunction& fn, Kind kind, bool with_inputs) {
  auto event = std::make_shared<Event>();
  event->name = fn.name();
  event->args = observers::argsOf(fn);
  event->kind = kind;
  event->sequence_nr = fn.seqNr();
  event->thread_id = recording::threadId();
  if (with_inputs) {
    const auto inputs = fn.inputs();
    auto owned = std::make_shared<const std::vector<c10::IValue>>(
        inputs.begin(), inputs.end());
    event->inputs = *owned;
    event->inputs_owner = std::move(owned);
  }
  return event;
}

using Events = std::vector<std::shared_ptr<const Event>>;

// Links each open scope to the one below it, which drops the parents that have
// ended. Returns the events that it replaces, to be freed outside the mutex.
Events closeGaps(const Stack<ObservedScope>& stack) {
  Events replaced;
  std::shared_ptr<const Event> parent;
  for (ObservedScope* node : stack.nodes) {
    auto event = std::make_shared<Event>(*node->event);
    event->parent = std::exchange(parent, event);
    replaced.push_back(std::exchange(node->as_parent, parent));
  }
  return replaced;
}

std::unique_ptr<at::ObserverContext> start(
    size_t slot,
    const at::RecordFunction& fn) {
  if (current_call != nullptr) {
    return nullptr;
  }
  auto node = std::make_unique<ObservedScope>();
  const auto kind = static_cast<Kind>(
      std::ranges::find(kScopeOfKind, fn.scope()) - kScopeOfKind.begin());
  {
    const std::scoped_lock lock(hub.mutex);
    node->state = hub.slots[slot];
  }
  // LibTorch may have chosen this function for the slot's previous observer.
  if (!node->state ||
      std::ranges::count(node->state->options.kinds, kind) == 0) {
    return nullptr;
  }
  State& state = *node->state;
  const auto event = describe(fn, kind, state.options.inputs);
  const void* context = currentContext();
  Events replaced;
  {
    const std::scoped_lock lock(hub.mutex);
    if (state.is_removed) {
      return nullptr;
    }
    Stack<ObservedScope>& stack = state.nesting.at(context);
    if (std::exchange(stack.has_gap, false)) {
      replaced = closeGaps(stack);
    }
    event->parent =
        stack.nodes.empty() ? nullptr : stack.nodes.back()->as_parent;
    node->event = node->as_parent = event;
    node->record = &fn;
    Nesting<ObservedScope>::push(stack, node.get());
    node->is_sampled =
        std::bernoulli_distribution(state.options.sample)(state.sampler);
    state.calls += node->is_sampled ? 1 : 0;
  }
  if (node->is_sampled) {
    call(state, state.on_enter, *event);
  }
  node->start = std::chrono::steady_clock::now();
  return node;
}

void end(const at::RecordFunction& /*fn*/, at::ObserverContext* context) {
  if (context == nullptr) {
    return;
  }
  auto& node = static_cast<ObservedScope&>(*context);
  const std::chrono::nanoseconds duration =
      std::chrono::steady_clock::now() - node.start;
  State& state = *node.state;
  Event event = node.is_sampled ? *node.event : Event();
  event.duration_ns = duration.count();
  {
    const std::scoped_lock lock(hub.mutex);
    state.nesting.remove(&node);
    if (state.is_removed || !node.is_sampled) {
      return;
    }
    ++state.calls;
  }
  call(state, state.on_exit, event);
}

template <size_t... Slots>
constexpr auto startFunctions(std::index_sequence<Slots...> /*slots*/) {
  return std::
      array<at::RecordFunctionCallback::StartCallback, sizeof...(Slots)>{
          [](const at::RecordFunction& fn) { return start(Slots, fn); }...};
}

void afterForkInChild() {
  // The child has only this thread, so the calls of other threads will never
  // end.
  std::construct_at(&hub.call_ended);
  for (const auto& state : hub.slots) {
    if (state) {
      state->calls = state->removing_calls = 0;
      for (const Call* each = current_call; each != nullptr;
           each = each->outer) {
        state->calls += each->state == state.get() ? 1 : 0;
      }
    }
  }
  hub.mutex.unlock();
}

void applyMove(const void* record, Move move) {
  const void* context = currentContext();
  const std::scoped_lock lock(hub.mutex);
  for (const auto& state : hub.slots) {
    if (state) {
      state->nesting.apply(record, move, context);
    }
  }
}

const AtFork callbacks_at_fork(
    {.before = [] { hub.mutex.lock(); },
     .in_parent = [] { hub.mutex.unlock(); },
     .in_child = &afterForkInChild});

[[maybe_unused]] const bool is_installed = [] {
  addMoveListener(&applyMove);
  return true;
}();

} // namespace

std::vector<std::string> Event::path() const {
  std::vector<std::string> names;
  for (const Event* event = this; event != nullptr;
       event = event->parent.get()) {
    names.push_back(event->name);
  }
  std::ranges::reverse(names);
  return names;
}

Observer::Observer(Callback on_enter, Callback on_exit, ObserverOptions options)
    : state_(std::make_shared<State>()) {
  if (options.kinds.empty()) {
    throw std::invalid_argument("an observer needs at least one kind");
  }
  if (std::isnan(options.sample) || options.sample < 0 || options.sample > 1) {
    throw std::invalid_argument("an observer's sample must be between 0 and 1");
  }
  state_->on_enter = std::move(on_enter);
  state_->on_exit = std::move(on_exit);
  state_->options = std::move(options);

  const std::scoped_lock lock(hub.mutex);
  auto* slot = std::ranges::find(hub.slots, nullptr);
  if (slot == hub.slots.end()) {
    throw std::length_error(
        "a process can have " + std::to_string(kMaxObservers) +
        " observers at once");
  }
  *slot = state_;
  static constexpr auto kStart =
      startFunctions(std::make_index_sequence<kMaxObservers>());
  for (size_t index = 0; index < kScopeOfKind.size(); ++index) {
    const auto kind = static_cast<Kind>(index);
    if (std::ranges::count(state_->options.kinds, kind) != 0) {
      // A label's args arrive as an input, so labels always need inputs. Each
      // kind has its own callback, so that the others do not pay for that.
      state_->handles.push_back(
          at::addGlobalCallback(
              at::RecordFunctionCallback(kStart[slot - hub.slots.begin()], &end)
                  .scopes({kScopeOfKind[index]})
                  .needsInputs(state_->options.inputs || kind == Kind::User)));
    }
  }
}

void Observer::remove() noexcept {
  if (!state_) {
    return;
  }
  Callback on_enter;
  Callback on_exit;
  std::unique_lock lock(hub.mutex);
  if (!std::exchange(state_->is_removed, true)) {
    std::ranges::for_each(state_->handles, &at::removeCallback);
    state_->nesting.clear();
    std::ranges::find(hub.slots, state_)->reset();
  }
  // A callback that removes an observer cannot wait for itself, nor for another
  // callback that is doing the same.
  for (const Call* each = current_call; each != nullptr; each = each->outer) {
    ++each->state->removing_calls;
  }
  hub.call_ended.notify_all();
  hub.call_ended.wait(lock, [&] {
    return state_->calls ==
        (current_call != nullptr ? state_->removing_calls : 0);
  });
  for (const Call* each = current_call; each != nullptr; each = each->outer) {
    --each->state->removing_calls;
  }
  if (state_->calls == 0) {
    // Open scopes keep the state alive, but need not keep the user's callbacks.
    std::swap(on_enter, state_->on_enter);
    std::swap(on_exit, state_->on_exit);
  }
}

uint64_t Observer::errors() const noexcept {
  return state_ ? state_->errors.load() : 0;
}

} // namespace recscope
