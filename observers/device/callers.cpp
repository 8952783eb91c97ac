#include "observers/device/callers.h"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <thread>

#include "classes/fork.h"

namespace recscope::observers {
namespace {

// A thread that runs one call at a time. While it is busy, post refuses further
// calls and does not queue them.
template <typename Result>
class Caller {
 public:
  explicit Caller(const char* name) {
    std::thread([this, name] {
      pthread_setname_np(pthread_self(), name);
      serve();
    }).detach();
  }

  template <typename Call>
  std::future<Result> post(Call call) {
    const std::scoped_lock lock(mutex_);
    if (is_busy_.exchange(true)) {
      return {};
    }
    task_ = std::packaged_task<Result()>(std::move(call));
    posted_.notify_one();
    return task_.get_future();
  }

 private:
  void serve() {
    while (true) {
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] { return task_.valid(); });
      auto task = std::move(task_);
      lock.unlock();
      task();
      is_busy_ = false;
    }
  }

  std::atomic<bool> is_busy_{false};
  std::mutex mutex_; // Guards the task.
  std::condition_variable posted_;
  std::packaged_task<Result()> task_;
};

struct Callers {
  // Neither Caller is ever freed, since its thread never ends.
  Caller<std::optional<bool>>& prober =
      *new Caller<std::optional<bool>>("recscope-probe");
  Caller<DeviceState>& monitor = *new Caller<DeviceState>("recscope-nvml");
};

std::atomic<Callers*> callers{nullptr};
std::atomic_flag has_started_callers;

const AtFork callers_at_fork({.in_child = [] {
  callers = nullptr;
  has_started_callers.clear();
}});

} // namespace

void startDeviceCallers() {
  if (has_started_callers.test_and_set()) {
    return;
  }
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  // The new threads inherit this mask, so they take no signals.
  pthread_sigmask(SIG_SETMASK, &all, &before);
  try {
    callers = new Callers;
  } catch (const std::exception&) {
    callers = nullptr; // The job goes on without probes or NVML's readings.
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

std::optional<bool> probe(const Streams& streams) {
  Callers* running = callers;
  auto answer = running != nullptr
      ? running->prober.post([streams] { return areIdle(streams); })
      : std::future<std::optional<bool>>();
  try {
    constexpr std::chrono::milliseconds kLongest(2);
    return answer.valid() &&
            answer.wait_for(kLongest) == std::future_status::ready
        ? answer.get()
        : std::nullopt;
  } catch (const std::exception&) {
    // The job's own thread is about to get the same error from the device.
    return std::nullopt;
  }
}

std::future<DeviceState> askNvml(std::vector<std::string> bus_ids) {
  Callers* running = callers;
  return running != nullptr ? running->monitor.post([ids = std::move(bus_ids)] {
    return readNvml(ids);
  })
                            : std::future<DeviceState>();
}

} // namespace recscope::observers
