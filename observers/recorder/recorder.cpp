#include "observers/recorder/recorder.h"

#include <pthread.h>

#include "classes/fork.h"
#include "classes/warning.h"
#include "observers/gpu/gpu_collector.h"
#include "observers/memory/cuda_allocator.h"
#include "observers/memory/uses.h"
#include "observers/recorder/memory.h"
#include "observers/recorder/node_callback.h"
#include "observers/recorder/phases.h"
#include "observers/recorder/thread_recorder.h"
#include "observers/steps/watch.h"

namespace recscope::observers {
namespace {

// All that is shared between threads. A forked child starts a new one, since
// other threads may have held the locks of its parent's.
struct Recorder {
  // Guards the rest, and is never taken under a thread's lock.
  std::mutex mutex;
  std::optional<Invitation> invitation; // Set from start or join until stop.
  bool gives_way = false; // The recording was not begun by this program.
  recording::Place place;
  std::atomic<bool> must_open{false}; // It has no file yet.
  NodeCallback node_callback;
  std::unique_ptr<Session> owned_session;
  std::atomic<Session*> session{nullptr};
  std::shared_ptr<GpuCollector> gpu; // Of that session.
  std::vector<at::CallbackHandle> callbacks;
  std::vector<ThreadRecorder*> threads;
  std::vector<ThreadRecorder*> idle_threads;
  Watch watch; // It has a lock of its own.
};

// Leaked on purpose: other threads may be inside scopes as the process exits.
Recorder* recorder = new Recorder;
thread_local ThreadRecorder* this_thread = nullptr;

// So many idle ThreadRecorders keep their place in the file. Were it none, each
// short thread would take a whole block.
constexpr size_t kMaxReadyThreads = 8;

// A key's destructor runs after those of thread_local objects, which may
// themselves open scopes.
const pthread_key_t thread_exit_key = [] {
  pthread_key_t key{};
  pthread_key_create(&key, [](void* /*unused*/) {
    if (ThreadRecorder* thread = std::exchange(this_thread, nullptr)) {
      thread->release();
      const std::scoped_lock lock(recorder->mutex);
      if (const auto& session = recorder->owned_session) {
        session->steps.forgetThread(static_cast<uint32_t>(gettid()));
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

bool isRecording(uint64_t run) {
  return recorder->invitation && (run == 0 || run == recorder->invitation->run);
}

recording::Plan planOf(const Invitation& invitation) {
  return {
      .directory = invitation.directory,
      .keep_slowest = invitation.options.keep_slowest,
      .step = invitation.options.step,
      .run = invitation.run,
      .epoch_ns = invitation.epoch_ns};
}

// For a recording that this process begins.
std::unique_ptr<Session> makeMainSession(
    const recording::Plan& plan,
    const RecordingOptions& options) {
  recording::Place place = recorder->place;
  place.is_child = false;
  return std::make_unique<Session>(plan, place, options);
}

void publish(std::unique_ptr<Session> session) {
  recorder->owned_session = std::move(session);
  recorder->session.store(
      recorder->owned_session.get(), std::memory_order_release);
  if (const auto& published = recorder->owned_session) {
    recorder->watch.attach(published->steps);
    if (published->tracks_memory) {
      startTrackingMemory(*published);
    }
  }
}

// Left until a child's first scope, so that one which has none costs nothing.
void openLateSession(const Invitation& invitation) {
  const recording::Plan plan = planOf(invitation);
  recording::Mapping<const recording::Header> header;
  if (recorder->place.is_child) {
    header = recording::mapShared<const recording::Header>(
        recording::openFile(plan.mainFile(), O_RDONLY),
        sizeof(recording::Header));
  }
  if (header && header->stop_ns != 0) {
    return;
  }
  try {
    if (invitation.is_restored) {
      std::filesystem::create_directories(plan.directory);
    }
    auto session =
        std::make_unique<Session>(plan, recorder->place, invitation.options);
    session->main_header = std::move(header);
    publish(std::move(session));
  } catch (const std::exception& error) {
    recording::countProcessWithoutFile(plan);
    warn(c10::str("process ", getpid(), " is not recorded: ", error.what()));
  }
}

C10_NOINLINE ThreadRecorder* prepareThread(bool may_open = true) {
  const std::scoped_lock lock(recorder->mutex);
  if (may_open && recorder->must_open && recorder->invitation) {
    openLateSession(*recorder->invitation);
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

C10_ALWAYS_INLINE ThreadRecorder& thisThread() {
  ThreadRecorder* thread = this_thread;
  if (thread == nullptr || recorder->must_open.load(std::memory_order_relaxed))
      [[unlikely]] {
    thread = prepareThread();
  }
  return *thread;
}

// PyTorch opens these in every job, and they seldom hold a forward pass.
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

void* beginScope(const Opening& opening) {
  if (recorder->node_callback.dependsOnLabels()) [[unlikely]] {
    noteLabel(opening.name);
  }
  return thisThread().enter(opening, recorder->session);
}

void endScope(void* record) {
  endFrame(static_cast<Frame*>(record));
}

std::unique_ptr<at::ObserverContext> onStart(const at::RecordFunction& fn) {
  if (recorder->node_callback.dependsOnLabels() &&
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

void addCallbacks(const RecordingOptions& options) {
  using at::RecordScope;
  const at::RecordFunctionCallback callback(&onStart, &onEnd);
  // Apart, so that asking for a label's args boxes no operator's inputs.
  auto scopes = callback;
  scopes.scopes({RecordScope::USER_SCOPE}).needsInputs(true);
  auto rest = callback;
  rest.scopes(
      {RecordScope::BACKWARD_FUNCTION,
       options.ops ? RecordScope::FUNCTION : RecordScope::BACKWARD_FUNCTION});
  recorder->callbacks = {
      at::addGlobalCallback(scopes), at::addGlobalCallback(rest)};
  if (!options.ops && !options.gpu && !options.memory) {
    recorder->node_callback.manage(recorder->callbacks.back());
  }
}

// With no lock held: it waits for the GPU, whose callbacks may open scopes.
void stopGpu(GpuCollector::Reason reason, uint64_t run = 0) {
  std::unique_lock lock(recorder->mutex);
  if (const auto gpu = recorder->gpu; gpu && isRecording(run)) {
    lock.unlock();
    gpu->stop(reason);
    if (this_thread != nullptr &&
        reason != GpuCollector::Reason::ProcessExits) {
      this_thread->updateGpuMark();
    }
  }
}

std::shared_ptr<GpuCollector> collectGpuTime(Session& session) {
  auto collector = std::make_shared<GpuCollector>(session);
  // After CUPTI has registered its own, so that this runs before them.
  [[maybe_unused]] static const int result =
      std::atexit([] { stopGpu(GpuCollector::Reason::ProcessExits); });
  return collector;
}

void refuseIfRecording() {
  if (recorder->invitation && !recorder->gives_way) {
    throw std::runtime_error(
        "this process is already recording, into " +
        recorder->invitation->directory);
  }
}

void stopWithLock() {
  if (const auto gpu = std::move(recorder->gpu)) {
    gpu->stop(GpuCollector::Reason::RecordingEnds);
  }
  recorder->node_callback.forget();
  for (const at::CallbackHandle callback :
       std::exchange(recorder->callbacks, {})) {
    at::removeCallback(callback);
  }
  const auto invitation = std::exchange(recorder->invitation, std::nullopt);
  stopTrackingMemory();
  recorder->watch.detach();
  recorder->must_open = false;
  recorder->session.store(nullptr, std::memory_order_release);
  for (ThreadRecorder* thread : recorder->threads) {
    thread->leaveSession();
  }
  if (const auto session = std::move(recorder->owned_session)) {
    session->steps.finish();
    recording::Store& store = session->writer.store();
    store.finish(recording::monotonicNs());
    try {
      if (invitation && invitation->is_restored) {
        store.restoreIfDeleted();
      }
    } catch (const std::exception& error) {
      warn(c10::str("the recording was deleted, and is lost: ", error.what()));
    }
  }
}

void afterForkInChild() {
  Recorder* parent = std::exchange(recorder, new Recorder);
  this_thread = nullptr;
  for (ThreadRecorder* thread : parent->threads) {
    thread->is_abandoned = true;
  }
  if (parent->owned_session) {
    parent->owned_session->writer.store().abandon();
  }
  recorder->invitation = std::move(parent->invitation);
  recorder->callbacks = std::move(parent->callbacks);
  recorder->node_callback.inherit(parent->node_callback);
  recorder->place = {.is_child = true, .membership = parent->place.membership};
  recorder->gives_way = true;
  recorder->must_open = recorder->invitation.has_value();
}

const AtFork at_fork(
    {.before = [] { recorder->mutex.lock(); },
     .in_parent = [] { recorder->mutex.unlock(); },
     .in_child = &afterForkInChild});

template <auto Method, typename... Arguments>
void ifRecording(Arguments... arguments) {
  if (ThreadRecorder* thread = threadInRecording(false).thread) {
    (thread->*Method)(arguments...);
  }
}

[[maybe_unused]] const bool is_installed = [] {
  setShortcut({.callback = &onStart, .begin = &beginScope, .end = &endScope});
  addMoveListener([](const void* record, Move move) {
    if (const auto [thread, session] = threadInRecording(false); thread) {
      thread->apply(record, move, session);
    }
  });
  landmark_listener = {
      .pass = &ifRecording<&ThreadRecorder::passLandmark>,
      .go_back_to = &ifRecording<&ThreadRecorder::goBackToLandmark>};
  return true;
}();

} // namespace

Invitation startRecorder(
    const std::filesystem::path& directory,
    const RecordingOptions& options) {
  prepareThread(/*may_open=*/false); // So that the session learns of its exit.
  std::unique_lock lock(recorder->mutex);
  refuseIfRecording();
  if (options.gpu) {
    cupti::check(); // Before there is a directory.
  }
  const auto plan =
      recording::Plan::create(directory, options.keep_slowest, options.step);
  auto session = makeMainSession(plan, options);
  // A recording that gives way lasts until nothing can refuse this one.
  std::shared_ptr<GpuCollector> gpu;
  try {
    if (recorder->gpu && recorder->invitation) {
      const uint64_t run = recorder->invitation->run;
      lock.unlock();
      stopGpu(GpuCollector::Reason::RecordingEnds, run);
      lock.lock();
      refuseIfRecording();
    }
    gpu = options.gpu ? collectGpuTime(*session) : nullptr;
  } catch (const std::exception&) {
    if (recorder->gpu && recorder->gives_way) {
      recorder->owned_session->writer.store().count(
          recording::Loss::GpuTimeCutShort);
    }
    unlink(plan.mainFile().c_str());
    throw;
  }
  stopWithLock();
  recorder->gpu = std::move(gpu);
  publish(std::move(session));
  recorder->gives_way = false;
  addCallbacks(options);
  Invitation invitation{
      .directory = plan.directory,
      .options = options,
      .run = plan.run,
      .epoch_ns = plan.epoch_ns};
  recorder->invitation = invitation;
  lock.unlock();
  memory::followCuda(); // Its allocator calls us under a lock of its own.
  return invitation;
}

void joinRecording(const Invitation& invitation) {
  const std::scoped_lock lock(recorder->mutex);
  if (!recorder->invitation) {
    recorder->invitation = invitation;
    recorder->gives_way = true;
    recorder->place.is_child = true;
    recorder->must_open = true;
    addCallbacks(invitation.options);
  }
}

void hostRecording(const Invitation& invitation) {
  prepareThread(/*may_open=*/false); // So that the session learns of its exit.
  const std::scoped_lock lock(recorder->mutex);
  auto session = std::filesystem::exists(invitation.directory)
      ? makeMainSession(planOf(invitation), invitation.options)
      : nullptr;
  stopWithLock();
  recorder->place.is_child = false;
  recorder->must_open = session == nullptr;
  publish(std::move(session));
  recorder->invitation = invitation;
  recorder->gives_way = true;
  addCallbacks(invitation.options);
}

void setRank(int32_t rank, uint32_t world_size) {
  const std::scoped_lock lock(recorder->mutex);
  recorder->place.membership = {.rank = rank, .world_size = world_size};
  if (const auto& session = recorder->owned_session) {
    session->writer.store().setMembership(recorder->place.membership);
  }
}

void setRole(recording::Role role) {
  const std::scoped_lock lock(recorder->mutex);
  recorder->place.role = role;
  if (const auto& session = recorder->owned_session) {
    session->writer.store().setRole(role);
  }
}

void countLoss(recording::Loss loss) {
  openFile();
  const std::scoped_lock lock(recorder->mutex);
  if (const auto& session = recorder->owned_session) {
    session->writer.store().count(loss);
  }
}

void checkGpu() {
  cupti::check();
}

void attachGpu() {
  ThreadRecorder& thread = thisThread(); // Which gives a child its file.
  std::unique_lock lock(recorder->mutex);
  Session* session = recorder->owned_session.get();
  if (session == nullptr || recorder->gpu || !recorder->invitation ||
      !recorder->invitation->options.gpu) {
    return;
  }
  try {
    recorder->gpu = collectGpuTime(*session);
  } catch (const std::exception& error) {
    session->writer.store().count(recording::Loss::GpuTimeMissing);
    warn(error.what());
  }
  lock.unlock();
  thread.updateGpuMark();
}

void yieldGpuToProfiler() {
  stopGpu(GpuCollector::Reason::ProfilerWillBegin);
}

void stopRecorder(uint64_t run) {
  stopGpu(GpuCollector::Reason::RecordingEnds, run);
  {
    const std::scoped_lock lock(recorder->mutex);
    if (isRecording(run)) {
      stopWithLock();
    }
  }
  withoutBlockingTheJob([] { recorder->watch.join(); });
}

void pauseThreads() {
  recorder->watch.pause();
  withoutBlockingTheJob([] { recorder->watch.join(); });
}

void resumeThreads() {
  recorder->watch.resume();
}

void openFile() {
  thisThread();
}

void observeNodes() {
  if (!recorder->node_callback.isSettled()) {
    const std::scoped_lock lock(recorder->mutex);
    recorder->node_callback.need();
  }
}

void prepareForBackwardPass() {
  if (recorder->node_callback.isSettled()) {
    return;
  }
  // It may lie in an optimizer's step, or in a checkpoint's node.
  const bool is_nested =
      static_cast<PathId>(currentOrigin()) != recording::kRootPath ||
      torch_private::currentBackwardPass() != -1;
  const std::scoped_lock lock(recorder->mutex);
  const auto& session = recorder->owned_session;
  recorder->node_callback.beginPass(
      is_nested || (session && session->timelines.haveNodesOfScopes()));
}

void endFrame(Frame* frame) {
  if (frame != nullptr && !frame->owner->is_abandoned) {
    frame->owner->exit(frame);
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
