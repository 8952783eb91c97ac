#include "recording/live/background.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <future>

namespace recscope::recording {
namespace {

// Gives the calling thread an empty table of descriptors of its own. Before
// Linux 5.9 the call fails, and the table stays shared.
void useOwnDescriptors() {
// ThreadSanitizer assumes that all threads share one table.
#ifndef __SANITIZE_THREAD__
  constexpr long kCloseRange = 436; // The same on every architecture.
  constexpr unsigned kUnshare = 2;
  syscall(kCloseRange, 0U, ~0U, kUnshare);
#endif
}

// Blocks every signal while it lives. A new thread inherits the signal mask of
// the thread that starts it.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

  ~SignalsBlocked() {
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t before_{};
};

} // namespace

std::thread startWithoutSignals(const char* name, std::function<void()> work) {
  const SignalsBlocked blocked;
  return std::thread([name, work = std::move(work)] {
    pthread_setname_np(pthread_self(), name);
    work();
  });
}

std::thread startInBackground(const char* name, std::function<void()> work) {
  return startWithoutSignals(name, [work = std::move(work)] {
    useOwnDescriptors();
    work();
  });
}

bool callWithTimeout(
    std::chrono::milliseconds timeout,
    std::function<void()> work) {
  const auto task =
      std::make_shared<std::packaged_task<void()>>(std::move(work));
  std::future<void> result = task->get_future();
  std::thread thread;
  try {
    thread = startInBackground("recscope-files", [task] { (*task)(); });
  } catch (const std::system_error&) {
    (*task)(); // No thread could be started, so the caller has to wait.
    result.get();
    return true;
  }
  if (result.wait_for(timeout) != std::future_status::ready) {
    thread.detach();
    return false;
  }
  thread.join();
  result.get();
  return true;
}

} // namespace recscope::recording
