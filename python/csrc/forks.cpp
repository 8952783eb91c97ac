#include "python/csrc/forks.h"

#include "python/csrc/python.h"

#include <chrono>

#include "python/csrc/plugin.h"
#include "recording/format/posix.h"

namespace recscope::python {
namespace {

using Clock = std::chrono::steady_clock;

// Where and when the main thread last forked.
const PyFrameObject* forking_frame = nullptr;
Clock::time_point forked_at;

// Python counts the threads only after it has run the fork's handlers, so a
// handler cannot restart ours. This pending call queues itself again until the
// frame that forked is running, or 100 ms have passed.
int resumeOnceForkHasReturned(void* /*nothing*/) {
  const bool has_returned = PyEval_GetFrame() == forking_frame ||
      Clock::now() - forked_at > std::chrono::milliseconds(100);
  if (has_returned ||
      Py_AddPendingCall(&resumeOnceForkHasReturned, nullptr) != 0) {
    plugin.resume_threads();
  }
  return 0;
}

} // namespace

void beforeFork() {
  plugin.pause_threads();
}

void afterForkInParent() {
  // Only the main thread delays the restart. A process that forks on another
  // thread has several threads anyway, so Python warns regardless.
  if (std::cmp_equal(recording::threadId(), getpid())) {
    forking_frame = PyEval_GetFrame();
    forked_at = Clock::now();
    if (Py_AddPendingCall(&resumeOnceForkHasReturned, nullptr) == 0) {
      return;
    }
  }
  plugin.resume_threads();
}

} // namespace recscope::python
