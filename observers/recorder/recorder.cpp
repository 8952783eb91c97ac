// How a process starts, joins and stops a recording.

#include "observers/recorder/recorder.h"

#include "classes/fork.h"
#include "classes/warning.h"
#include "observers/gpu/gpu_collector.h"
#include "observers/memory/cuda_allocator.h"
#include "observers/recorder/memory.h"
#include "observers/recorder/state.h"
#include "recording/publish/directory.h"

namespace recscope::observers {

// Leaked on purpose: other threads may be inside scopes as the process exits.
Recorder* recorder = new Recorder;

namespace {

bool isRecording(uint64_t run) {
  return recorder->config &&
      (run == 0 || run == recorder->config->destination.run);
}

recording::Plan planOf(const RecordingConfig& config) {
  return {
      .destination = config.destination,
      .keep_slowest = config.options.keep_slowest,
      .step = config.options.step};
}

// Has the publisher write a session's last copies when this object is
// destroyed. That takes a moment, so declare it before any lock on the
// recorder, which is then released first.
struct LastCopies {
  LastCopies() = default;
  LastCopies(const LastCopies&) = delete;
  LastCopies& operator=(const LastCopies&) = delete;

  ~LastCopies() {
    if (const std::string trouble = publisher ? publisher->finish() : "";
        !trouble.empty()) {
      warn(trouble);
    }
  }

  std::shared_ptr<recording::Publisher> publisher;
};

// Writes the last copies for a process that exits while it records. The session
// is not stopped: its scopes stay open, and other threads may still be writing.
void publishAtExit() {
  LastCopies last;
  // A signal handler may have called exit on a thread that holds the lock, so
  // waiting for the lock without a limit could deadlock.
  for (int tries = 0; tries < 1000; ++tries) {
    if (const std::unique_lock lock{recorder->mutex, std::try_to_lock}) {
      last.publisher = recorder->publisher;
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

std::shared_ptr<recording::Publisher> startPublisher(Session& session) {
  [[maybe_unused]] static const int result = std::atexit(&publishAtExit);
  return std::make_shared<recording::Publisher>(
      session.writer.store().handOver(), session.steps.captures());
}

// Makes the session of a recording whose main process is this one.
std::unique_ptr<Session> makeMainSession(
    const recording::Plan& plan,
    const RecordingOptions& options) {
  recording::Place place = recorder->place;
  place.is_child = false;
  return std::make_unique<Session>(plan, place, options);
}

void activate(
    std::unique_ptr<Session> session,
    std::shared_ptr<recording::Publisher> publisher) {
  recorder->publisher = std::move(publisher);
  recorder->owned_session = std::move(session);
  recorder->session.store(
      recorder->owned_session.get(), std::memory_order_release);
  recorder->monitor.attach(recorder->owned_session->steps);
  if (recorder->owned_session->tracks_memory) {
    startTrackingMemory(*recorder->owned_session);
  }
}

// Call it with no lock held, because it waits for the GPU, whose callbacks may
// open scopes.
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
  // This handler is registered after CUPTI's own, so that it runs before them.
  [[maybe_unused]] static const int result =
      std::atexit([] { stopGpu(GpuCollector::Reason::ProcessExits); });
  return collector;
}

void refuseIfRecording() {
  if (recorder->config && !recorder->gives_way) {
    throw std::runtime_error(
        "this process is already recording, into " +
        recorder->config->destination.directory.string());
  }
}

void stopWithLock(LastCopies& last) {
  if (const auto gpu = std::move(recorder->gpu)) {
    gpu->stop(GpuCollector::Reason::RecordingEnds);
  }
  recorder->callbacks.remove();
  if (const auto config = std::exchange(recorder->config, {}); config &&
      config->is_stopped &&
      std::cmp_equal(config->destination.main_pid, getpid())) {
    *config->is_stopped = true;
  }
  stopTrackingMemory();
  recorder->monitor.detach();
  recorder->must_open = false;
  recorder->session.store(nullptr, std::memory_order_release);
  for (ThreadRecorder* thread : recorder->threads) {
    thread->leaveSession();
  }
  if (const auto session = std::move(recorder->owned_session)) {
    session->steps.finish(recording::monotonicNs());
    session->writer.store().finish(recording::monotonicNs());
  }
  last.publisher = std::move(recorder->publisher);
}

// Finds the segment of the main process, which a child watches in order to stop
// with it. Returns a null segment if the child is to record without watching
// one, and nullopt if the main process has stopped the recording.
std::optional<recording::Segment::Ptr> findMain(const RecordingConfig& config) {
  if (config.main_segment < 0) {
    return nullptr;
  }
  for (auto& segment : recording::Segment::list(config.destination.run)) {
    if (segment->id() == config.main_segment) {
      return segment->isStopped() ? std::nullopt : std::optional(segment);
    }
  }
  // The segment is not listed. The main process may have exited without
  // stopping, or this child may have become another user, who cannot see it.
  const bool goes_on = config.is_stopped
      ? !*config.is_stopped
      : recording::Segment::isAnotherUsers(config.main_segment);
  return goes_on ? std::optional(recording::Segment::Ptr()) : std::nullopt;
}

// Returns a flag in memory that forked children share, or null if mmap fails.
std::shared_ptr<std::atomic<bool>> flagSharedWithForks() {
  using Flag = std::atomic<bool>;
  constexpr int kFlags = MAP_SHARED | MAP_ANONYMOUS;
  void* page =
      mmap(nullptr, sizeof(Flag), PROT_READ | PROT_WRITE, kFlags, -1, 0);
  if (page == MAP_FAILED) {
    return nullptr;
  }
  return {new (page) Flag(false), recording::Unmap{sizeof(Flag)}};
}

std::shared_ptr<recording::Publisher> currentPublisher() {
  const std::scoped_lock lock(recorder->mutex);
  return recorder->publisher;
}

void afterForkInChild() {
  Recorder* parent = std::exchange(recorder, new Recorder);
  this_thread = nullptr;
  for (ThreadRecorder* thread : parent->threads) {
    thread->is_abandoned = true;
  }
  if (parent->owned_session) {
    parent->owned_session->writer.store().segment().detach();
  }
  recorder->config = std::move(parent->config);
  recorder->callbacks.inherit(parent->callbacks);
  recorder->place = {.is_child = true, .task = parent->place.task};
  recorder->gives_way = true;
  recorder->must_open = recorder->config.has_value();
}

const AtFork recorder_at_fork(
    {.before =
         [] {
           recorder->mutex.lock();
           // The child could not safely add the callback back itself.
           recorder->callbacks.restoreScopes();
         },
     .in_parent = [] { recorder->mutex.unlock(); },
     .in_child = &afterForkInChild});

} // namespace

void openLateSession(const RecordingConfig& config) {
  const auto main = findMain(config);
  if (!main) {
    return;
  }
  try {
    auto session = std::make_unique<Session>(
        planOf(config), recorder->place, config.options);
    session->main_segment = *main;
    auto publisher = startPublisher(*session);
    activate(std::move(session), std::move(publisher));
  } catch (const std::exception& error) {
    const recording::Destination& destination = config.destination;
    recording::countUnrecordedProcess(destination.directory, destination.run);
    warn(c10::str("process ", getpid(), " is not recorded: ", error.what()));
  }
}

RecordingConfig startRecorder(
    const std::filesystem::path& directory,
    const RecordingOptions& options) {
  // The session must learn when this thread exits.
  prepareThread(/*may_open=*/false);
  LastCopies last;
  std::unique_lock lock(recorder->mutex);
  refuseIfRecording();
  if (options.gpu) {
    cupti::check(); // Fail before the directory is created.
  }
  const auto plan =
      recording::Plan::create(directory, options.keep_slowest, options.step);
  auto session = makeMainSession(plan, options);
  // An inherited or hosted recording is stopped only once nothing can make the
  // new one fail. Its GPU collector is the exception, since only one collector
  // can hold CUPTI.
  std::shared_ptr<GpuCollector> gpu;
  try {
    if (recorder->gpu && recorder->config) {
      const uint64_t run = recorder->config->destination.run;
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
    throw;
  }
  stopWithLock(last);
  recorder->gpu = std::move(gpu);
  const int main_segment = session->writer.store().segment().id();
  const auto publisher = startPublisher(*session);
  activate(std::move(session), publisher);
  recorder->gives_way = false;
  addCallbacks(options);
  RecordingConfig config{
      .destination = plan.destination,
      .options = options,
      .main_segment = main_segment,
      .is_stopped = flagSharedWithForks()};
  recorder->config = config;
  lock.unlock();
  publisher->awaitFirstCopy();
  // This must come after the unlock, because CUDA's allocator calls the
  // recorder while it holds a lock of its own.
  memory::followCuda();
  return config;
}

void joinRecording(const RecordingConfig& config) {
  const std::scoped_lock lock(recorder->mutex);
  if (!recorder->config) {
    recorder->config = config;
    recorder->gives_way = true;
    recorder->place.is_child = true;
    recorder->must_open = true;
    addCallbacks(config.options);
  }
}

void hostRecording(const RecordingConfig& config) {
  // The session must learn when this thread exits.
  prepareThread(/*may_open=*/false);
  stopGpu(GpuCollector::Reason::RecordingEnds);
  LastCopies last;
  std::unique_lock lock(recorder->mutex);
  auto session = makeMainSession(planOf(config), config.options);
  stopWithLock(last);
  recorder->place.is_child = false;
  const auto publisher = startPublisher(*session);
  activate(std::move(session), publisher);
  recorder->config = config;
  recorder->gives_way = true;
  addCallbacks(config.options);
  lock.unlock();
  publisher->awaitFirstCopy();
}

void setTask(int32_t rank, uint32_t world_size) {
  const std::scoped_lock lock(recorder->mutex);
  recorder->place.task = {.rank = rank, .world_size = world_size};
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
  // This also gives a child its file.
  ThreadRecorder& thread = *prepareThread();
  std::unique_lock lock(recorder->mutex);
  Session* session = recorder->owned_session.get();
  if (session == nullptr || recorder->gpu || !recorder->config ||
      !recorder->config->options.gpu) {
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
  withoutBlockingTheJob([&] {
    LastCopies last;
    std::unique_lock lock(recorder->mutex);
    if (isRecording(run)) {
      stopWithLock(last);
    }
    lock.unlock();
    recorder->monitor.join();
  });
}

void stopBeforeExit() {
  std::unique_lock lock(recorder->mutex);
  if (const auto& session = recorder->owned_session; session &&
      (session->writer.store().segment().id() < 0 || recorder->gpu ||
       session->steps.hasSteps())) {
    lock.unlock();
    stopRecorder(0);
  }
}

void setSampler(RecscopeSampler sampler) {
  Monitor::setSampler(sampler);
  if (sampler == nullptr) {
    recorder->monitor.pause();
    withoutBlockingTheJob([] {
      recorder->monitor.join();
      // Python is exiting, and the recording may never be stopped.
      const std::scoped_lock lock(recorder->mutex);
      if (const auto& session = recorder->owned_session) {
        session->steps.finish(recording::monotonicNs());
      }
    });
  }
}

void pauseThreads() {
  recorder->monitor.pause();
  withoutBlockingTheJob([] {
    if (const auto publisher = currentPublisher()) {
      publisher->pause();
    }
    recorder->monitor.join();
  });
}

void resumeThreads() {
  recorder->monitor.resume();
  if (const auto publisher = currentPublisher()) {
    publisher->resume();
  }
}

} // namespace recscope::observers
