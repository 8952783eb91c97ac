#include "observers/recorder/memory.h"

#include "observers/locator.h"
#include "observers/memory/cpu_allocator.h"
#include "observers/memory/tracker.h"
#include "observers/recorder/phases.h"
#include "observers/recorder/tasks.h"
#include "observers/recorder/thread_recorder.h"

namespace recscope::observers {
namespace {

memory::Whereabouts locate() {
  try {
    const auto [thread, session] = threadInRecording(/*may_open=*/false);
    return thread != nullptr ? thread->locate(session, the_locator)
                             : memory::Whereabouts();
  } catch (const std::bad_alloc&) {
    return {}; // A failure here must not fail the job's own allocation.
  }
}

} // namespace

memory::Whereabouts ThreadRecorder::locate(
    const std::atomic<Session*>& session,
    const RecscopeLocator* locator) {
  bool is_sure = true;
  const void* task =
      locator != nullptr ? locator->guess_task(&is_sure) : nullptr;
  const std::scoped_lock lock(lock_);
  if (!isRecording(session)) {
    return {};
  }
  const Frame* innermost = nesting_.top(task);
  const bool is_handed = innermost == nullptr && is_sure && followsTasks();
  if (innermost == nullptr && !is_handed) {
    innermost = nesting_.top(nullptr); // The scope around the event loop.
  }
  const Cause cause = causeOfWork(innermost);
  Maker maker = session_->steps.locate(
      innermost != nullptr ? innermost->tally : nullptr,
      thread_,
      cause.is_backward,
      momentAt(clock_.now()),
      locator);
  maker.path = is_handed && !cause.is_backward ? making({task}) : cause.path;
  return {&session_->writer, maker};
}

void startTrackingMemory(Session& session) {
  memory::start(session.writer, &locate, recording::monotonicNs());
  memory::hookCpuAllocator();
}

void stopTrackingMemory() {
  memory::unhookCpuAllocator();
  memory::stop();
}

} // namespace recscope::observers
