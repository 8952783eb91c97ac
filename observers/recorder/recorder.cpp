// How a process starts, joins and stops a recording.

#include "observers/recorder/recorder.h"

#include "classes/fork.h"
#include "classes/warning.h"
#include "observers/gpu/gpu_collector.h"
#include "observers/memory/cuda_allocator.h"
#include "observers/recorder/memory.h"
#include "observers/recorder/state.h"

namespace recscope::observers {

// Leaked on purpose: other threads may be inside scopes as the process exits.
Recorder* recorder = new Recorder;

namespace {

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

} // namespace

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
  ThreadRecorder& thread = *prepareThread(); // Which gives a child its file.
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

} // namespace recscope::observers
