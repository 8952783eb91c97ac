#include "python/csrc/sampler.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "python/csrc/python.h"

namespace recscope::python {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr size_t kMaxFrames = 256; // The innermost ones.

// Whoever has the GIL answers it, and then clears it.
std::atomic<const RecscopeSampling*> asked{nullptr};
std::atomic<pid_t> asking_process{0};
std::atomic<bool> is_queued{false};

class Stack {
 public:
  explicit Stack(PyThreadState* thread) {
    const auto own = [](auto* object) {
      return Ref(reinterpret_cast<PyObject*>(object));
    };
    Ref held = own(PyThreadState_GetFrame(thread));
    while (held && frames.size() < kMaxFrames) {
      auto* frame = reinterpret_cast<PyFrameObject*>(held.get());
      PyCodeObject* code = PyFrame_GetCode(frame);
      owners_.push_back(own(code));
      // Tracebacks leave out the machinery of imports too.
      const std::string_view file = hold(code->co_filename);
      if (!file.starts_with("<frozen importlib")) {
        frames.push_back(
            {textOf(file),
             textOf(hold(code->co_name)),
             static_cast<uint32_t>(std::max(PyFrame_GetLineNumber(frame), 0))});
      }
      held = own(PyFrame_GetBack(frame));
    }
    std::ranges::reverse(frames);
  }

  std::vector<RecscopeFrame> frames;

 private:
  std::string_view hold(PyObject* text) {
    Utf8 bytes(text);
    owners_.push_back(bytes.releaseOwner(text));
    return *bytes;
  }

  std::vector<Ref> owners_;
};

// `had_to_wait` says that another thread than this was holding the GIL.
void answer(bool had_to_wait) {
  const RecscopeSampling* request = asked;
  if (request == nullptr || asking_process != getpid()) {
    return;
  }
  // A collection would run the job's finalizers here, and might pass the GIL
  // on.
  const bool was_collecting = PyGC_Disable() != 0;
  const PyThreadState* self = PyThreadState_Get();
  const uint64_t* end = request->threads + request->num_threads;
  for (auto* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Main());
       thread != nullptr;
       thread = PyThreadState_Next(thread)) {
    const uint64_t* wanted =
        std::find(request->threads, end, thread->thread_id);
    if (wanted == end) {
      continue;
    }
    if (const Stack stack(thread); !stack.frames.empty()) {
      const RecscopeStack taken{
          .thread = static_cast<size_t>(wanted - request->threads),
          .frames = stack.frames.data(),
          .num_frames = stack.frames.size(),
          .held_the_gil = thread == self || had_to_wait};
      request->report(request->context, &taken);
    }
  }
  PyErr_Clear();
  if (was_collecting) {
    PyGC_Enable();
  }
  asked = nullptr;
}

int answerOnMainThread(void* /*nothing*/) {
  is_queued = false;
  answer(/*had_to_wait=*/false);
  return 0;
}

// Of the main thread's latest fork.
const PyFrameObject* forking_frame = nullptr;
Clock::time_point forked_at;

// Python counts the threads after it has run the other handlers of the fork.
int resumeOnceForkHasReturned(void* /*nothing*/) {
  const bool has_returned = PyEval_GetFrame() == forking_frame ||
      Clock::now() - forked_at > milliseconds(100);
  if (has_returned ||
      Py_AddPendingCall(&resumeOnceForkHasReturned, nullptr) != 0) {
    plugin.resume_threads();
  }
  return 0;
}

} // namespace

void sample(const RecscopeSampling* request) {
  asking_process = getpid();
  asked = request;
  if (!is_queued.exchange(true) &&
      Py_AddPendingCall(&answerOnMainThread, nullptr) != 0) {
    is_queued = false;
  }
  std::this_thread::sleep_for(milliseconds(1));
  if (asked != nullptr) {
    const auto since = Clock::now();
    const PyGILState_STATE gil = orWaitForExit(&PyGILState_Ensure);
    answer(Clock::now() - since > milliseconds(1));
    PyGILState_Release(gil);
  }
}

void beforeFork() {
  plugin.pause_threads();
}

void afterForkInParent() {
  // A fork on another thread is warned of anyway.
  if (gettid() == getpid()) {
    forking_frame = PyEval_GetFrame();
    forked_at = Clock::now();
    if (Py_AddPendingCall(&resumeOnceForkHasReturned, nullptr) == 0) {
      return;
    }
  }
  plugin.resume_threads();
}

} // namespace recscope::python
