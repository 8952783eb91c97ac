#include "observers/recorder.h"

#include <fcntl.h>
#include <pthread.h>

#include "classes/shortcut.h"
#include "observers/gpu_collector.h"
#include "observers/thread_recorder.h"

namespace recscope::observers {
namespace {

// All that is shared between threads. A forked child starts a new one, since
// other threads may have held the locks of its parent's.
struct Recorder {
  // Guards the rest, and is never taken under a thread's lock.
  std::mutex mutex;
  std::optional<Invitation> invitation; // Set from start or join until stop.
  bool gives_way = false; // The recording was not begun by this program.
  recording::Membership membership{};
  std::atomic<bool> must_open{false}; // A child that has no file yet.
  std::unique_ptr<Session> owned_session;
  std::atomic<Session*> session{nullptr};
  std::shared_ptr<GpuCollector> gpu; // Of that session.
  std::vector<at::CallbackHandle> callbacks;
  std::vector<ThreadRecorder*> threads;
  std::vector<ThreadRecorder*> idle_threads;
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
      .run = invitation.run,
      .epoch_ns = invitation.epoch_ns,
      .membership = recorder->membership};
}

void publish(std::unique_ptr<Session> session) {
  recorder->owned_session = std::move(session);
  recorder->session.store(
      recorder->owned_session.get(), std::memory_order_release);
}

// Left until a child's first scope, so that one which has none costs nothing.
void openChildSession(const Invitation& invitation) {
  const recording::Plan plan = planOf(invitation);
  const recording::Descriptor main(
      open(plan.mainFile().c_str(), O_RDONLY | O_CLOEXEC));
  auto header = recording::mapShared<const recording::Header>(
      main, sizeof(recording::Header));
  if (!header || header->stop_ns == 0) {
    auto session = std::make_unique<Session>(
        plan, invitation.options.ops, /*is_child=*/true);
    session->main_header = std::move(header);
    publish(std::move(session));
  }
}

C10_NOINLINE ThreadRecorder* prepareThread() {
  std::string trouble;
  {
    const std::scoped_lock lock(recorder->mutex);
    if (recorder->must_open && recorder->invitation) {
      try {
        openChildSession(*recorder->invitation);
      } catch (const std::exception& error) {
        trouble = error.what();
      }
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
  }
  if (!trouble.empty()) {
    TORCH_WARN("recscope does not record process ", getpid(), ": ", trouble);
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

void* beginScope(std::string_view name, const std::string_view* args) {
  return thisThread().enter(name, args, recorder->session);
}

void endFrame(void* record) {
  auto* frame = static_cast<Frame*>(record);
  if (frame != nullptr && !frame->owner->is_abandoned) {
    frame->owner->exit(frame);
  }
}

std::unique_ptr<at::ObserverContext> onStart(const at::RecordFunction& fn) {
  return std::unique_ptr<at::ObserverContext>(
      thisThread().enter(fn, recorder->session));
}

void onEnd(const at::RecordFunction& /*fn*/, at::ObserverContext* context) {
  endFrame(static_cast<Frame*>(context));
}

void addCallbacks(bool ops) {
  using at::RecordScope;
  const at::RecordFunctionCallback callback(&onStart, &onEnd);
  // Apart, so that asking for a label's args boxes no operator's inputs.
  auto scopes = callback;
  scopes.scopes({RecordScope::USER_SCOPE}).needsInputs(true);
  auto rest = callback;
  rest.scopes(
      {RecordScope::BACKWARD_FUNCTION,
       ops ? RecordScope::FUNCTION : RecordScope::BACKWARD_FUNCTION});
  recorder->callbacks = {
      at::addGlobalCallback(scopes), at::addGlobalCallback(rest)};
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
  for (const at::CallbackHandle callback :
       std::exchange(recorder->callbacks, {})) {
    at::removeCallback(callback);
  }
  recorder->invitation.reset();
  recorder->must_open = false;
  recorder->session.store(nullptr, std::memory_order_release);
  for (ThreadRecorder* thread : recorder->threads) {
    thread->leaveSession();
  }
  if (const auto session = std::move(recorder->owned_session)) {
    session->writer.store().finish(recording::monotonicNs());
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
  recorder->membership = parent->membership;
  recorder->gives_way = true;
  recorder->must_open = recorder->invitation.has_value();
}

[[maybe_unused]] const bool is_installed = [] {
  pthread_atfork(
      [] {
        recorder->mutex.lock();
        torch_private::refreshCallbacks();
      },
      [] { recorder->mutex.unlock(); },
      &afterForkInChild);
  setShortcut({.callback = &onStart, .begin = &beginScope, .end = &endFrame});
  addMoveListener([](const void* record, Move move) {
    if (this_thread != nullptr) {
      this_thread->apply(record, move);
    }
  });
  return true;
}();

} // namespace

Invitation startRecorder(
    const std::filesystem::path& directory,
    const RecordingOptions& options) {
  std::unique_lock lock(recorder->mutex);
  refuseIfRecording();
  if (options.gpu) {
    cupti::check(); // Before there is a directory.
  }
  auto plan = recording::Plan::create(directory, options.keep_slowest);
  plan.membership = recorder->membership;
  auto session =
      std::make_unique<Session>(plan, options.ops, /*is_child=*/false);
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
  addCallbacks(options.ops);
  return recorder->invitation.emplace(
      Invitation{
          .directory = plan.directory,
          .options = options,
          .run = plan.run,
          .epoch_ns = plan.epoch_ns});
}

void joinRecording(const Invitation& invitation) {
  const std::scoped_lock lock(recorder->mutex);
  if (!recorder->invitation) {
    recorder->invitation = invitation;
    recorder->gives_way = true;
    recorder->must_open = true;
    addCallbacks(invitation.options.ops);
  }
}

void hostRecording(const Invitation& invitation) {
  const std::scoped_lock lock(recorder->mutex);
  auto session = std::make_unique<Session>(
      planOf(invitation), invitation.options.ops, /*is_child=*/false);
  stopWithLock();
  publish(std::move(session));
  recorder->invitation = invitation;
  recorder->gives_way = true;
  addCallbacks(invitation.options.ops);
}

void setRank(int32_t rank, uint32_t world_size) {
  const std::scoped_lock lock(recorder->mutex);
  recorder->membership = {.rank = rank, .world_size = world_size};
  if (recorder->owned_session) {
    recorder->owned_session->writer.store().setMembership(recorder->membership);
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
    lock.unlock();
  } catch (const std::exception& error) {
    session->writer.store().count(recording::Loss::GpuTimeMissing);
    lock.unlock(); // A warning's handler may open scopes.
    TORCH_WARN(error.what());
  }
  thread.updateGpuMark();
}

void yieldGpuToProfiler() {
  stopGpu(GpuCollector::Reason::ProfilerWillBegin);
}

void stopRecorder(uint64_t run) {
  stopGpu(GpuCollector::Reason::RecordingEnds, run);
  const std::scoped_lock lock(recorder->mutex);
  if (isRecording(run)) {
    stopWithLock();
  }
}

} // namespace recscope::observers
