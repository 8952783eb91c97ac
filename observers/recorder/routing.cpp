// How scopes and autograd nodes reach the calling thread's ThreadRecorder.

#include <pthread.h>

#include "classes/registration.h"
#include "observers/memory/uses.h"
#include "observers/recorder/phases.h"
#include "observers/recorder/state.h"
#include "recording/format/posix.h"

namespace recscope::observers {

constinit thread_local ThreadRecorder* this_thread = nullptr;

namespace {

// How many idle ThreadRecorders keep their space in the file. If none did, each
// short-lived thread would take a whole block.
constexpr size_t kMaxReadyThreads = 8;

// Releases a thread's ThreadRecorder as the thread exits. A pthread key is used
// because its destructor runs after those of thread_local objects, which may
// themselves open scopes.
const pthread_key_t thread_exit_key = [] {
  pthread_key_t key{};
  pthread_key_create(&key, [](void* /*unused*/) {
    if (ThreadRecorder* thread = std::exchange(this_thread, nullptr)) {
      thread->release();
      const std::scoped_lock lock(recorder->mutex);
      if (const auto& session = recorder->owned_session) {
        session->steps.forgetThread(
            recording::threadId(), recording::monotonicNs());
      }
      auto& idle = recorder->idle_threads;
      idle.push_back(thread);
      if (idle.size() > kMaxReadyThreads) {
        idle[idle.size() - kMaxReadyThreads - 1]->trim();
      }
    }
  });
  return key;
}();

C10_ALWAYS_INLINE ThreadRecorder& thisThread() {
  ThreadRecorder* thread = this_thread;
  if (thread == nullptr || recorder->must_open.load(std::memory_order_relaxed))
      [[unlikely]] {
    thread = prepareThread();
  }
  return *thread;
}

void endFrame(Frame* frame) {
  if (frame != nullptr && !frame->owner->is_abandoned) {
    frame->owner->exit(frame);
  }
}

// Whether `name` is one of the labels that PyTorch opens in every job. Those
// seldom hold a forward pass, so they are no reason to observe nodes.
bool isOfEveryJob(std::string_view name) {
  using enum recording::Mark;
  const recording::Mark mark = recording::markOf(name, std::nullopt);
  return mark == Data || mark == OptimizerStep || mark == Optimizer;
}

C10_NOINLINE void noteLabel(std::string_view name) {
  if (!isOfEveryJob(name)) {
    observeNodes();
  }
}

void* beginScope(const ScopeStart& opening) {
  if (recorder->callbacks.dependsOnLabels()) [[unlikely]] {
    noteLabel(opening.name);
  }
  return thisThread().enter(opening, recorder->session);
}

void endScope(void* record) {
  endFrame(static_cast<Frame*>(record));
}

std::unique_ptr<at::ObserverContext> onStart(const at::RecordFunction& fn) {
  if (recorder->callbacks.dependsOnLabels() &&
      fn.scope() == at::RecordScope::USER_SCOPE) [[unlikely]] {
    noteLabel(fn.name());
  }
  return std::unique_ptr<at::ObserverContext>(
      thisThread().enter(fn, recorder->session));
}

void onEnd(const at::RecordFunction& fn, at::ObserverContext* context) {
  if (fn.scope() == at::RecordScope::BACKWARD_FUNCTION && memory::isOn()) {
    memory::noteGradientOf(fn);
  }
  endFrame(static_cast<Frame*>(context));
}

at::StepCallbacks restoreCallback() {
  const std::scoped_lock lock(recorder->mutex);
  recorder->callbacks.restoreScopes();
  return at::getStepCallbacks(at::RecordScope::USER_SCOPE);
}

template <auto Method, typename... Arguments>
void ifRecording(Arguments... arguments) {
  if (ThreadRecorder* thread = threadInRecording(false).thread) {
    (thread->*Method)(arguments...);
  }
}

[[maybe_unused]] const bool is_installed = [] {
  setShortcut(
      {.callback = &onStart,
       .begin = &beginScope,
       .end = &endScope,
       .restore = &restoreCallback});
  addMoveListener([](const void* record, Move move) {
    if (const auto [thread, session] = threadInRecording(false); thread) {
      thread->apply(record, move, session);
    }
  });
  label_point_listener = {
      .pass = &ifRecording<&ThreadRecorder::passLabelPoint>,
      .go_back_to = &ifRecording<&ThreadRecorder::goBackToLabelPoint>};
  return true;
}();

} // namespace

C10_NOINLINE ThreadRecorder* prepareThread(bool may_open) {
  const std::scoped_lock lock(recorder->mutex);
  if (may_open && recorder->must_open && recorder->config) {
    openLateSession(*recorder->config);
    recorder->must_open = false;
  }
  if (this_thread == nullptr) {
    if (recorder->idle_threads.empty()) {
      recorder->idle_threads.push_back(
          recorder->threads.emplace_back(new ThreadRecorder));
    }
    this_thread = recorder->idle_threads.back();
    recorder->idle_threads.pop_back();
    this_thread->adopt();
    pthread_setspecific(thread_exit_key, this_thread);
  }
  return this_thread;
}

void addCallbacks(const RecordingOptions& options) {
  using at::RecordScope;
  const at::RecordFunctionCallback callback(&onStart, &onEnd);
  // Scopes have a callback of their own, so that asking for a label's args does
  // not make LibTorch box every operator's inputs.
  auto scopes = callback;
  scopes.scopes({RecordScope::USER_SCOPE}).needsInputs(true);
  auto rest = callback;
  rest.scopes(
      {RecordScope::BACKWARD_FUNCTION,
       options.ops ? RecordScope::FUNCTION : RecordScope::BACKWARD_FUNCTION});
  recorder->callbacks.add(
      scopes,
      rest,
      /*needs_nodes=*/options.ops || options.gpu || options.memory);
}

void openFile() {
  thisThread();
}

void observeNodes() {
  if (!recorder->callbacks.isSettled()) {
    const std::scoped_lock lock(recorder->mutex);
    recorder->callbacks.settle();
  }
}

void prepareForBackwardPass() {
  if (recorder->callbacks.isSettled()) {
    return;
  }
  // The pass may run inside a scope, such as an optimizer's step, or inside a
  // checkpoint's node.
  const bool is_nested =
      static_cast<PathId>(currentOrigin()) != recording::kRootPath ||
      torch_private::currentBackwardPass() != -1;
  const std::scoped_lock lock(recorder->mutex);
  const auto& session = recorder->owned_session;
  // PyTorch's own labels bring a withdrawn callback back only if the plugin has
  // overridden the profiler:: operators.
  recorder->callbacks.beginBackwardPass(
      is_nested || (session && session->timelines.haveNodesOfScopes()),
      /*may_withdraw=*/session && overridesProfilerOps());
}

void endHiddenFrame(Frame* frame) {
  const bool is_pass =
      frame != nullptr && frame->kind == FrameKind::BackwardPass;
  endFrame(frame);
  if (is_pass && !recorder->callbacks.isSettled()) {
    const std::scoped_lock lock(recorder->mutex);
    recorder->callbacks.restoreScopes();
  }
}

ThreadInRecording threadInRecording(bool may_open) {
  const std::atomic<Session*>& session = recorder->session;
  const bool is_recording =
      session.load(std::memory_order_relaxed) != nullptr ||
      (may_open && recorder->must_open.load(std::memory_order_relaxed));
  return {is_recording ? &thisThread() : nullptr, session};
}

} // namespace recscope::observers
