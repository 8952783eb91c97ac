#include "observers/device/query_threads.h"

#include <condition_variable>

#include "classes/fork.h"
#include "recording/live/background.h"

namespace recscope::observers {
namespace {

// A thread that runs one call at a time. While it is busy, post refuses further
// calls and does not queue them.
template <typename Result>
class QueryThread {
 public:
  explicit QueryThread(const char* name) {
    recording::startWithoutSignals(name, [this] { serve(); }).detach();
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

struct QueryThreads {
  // Neither QueryThread is ever freed, since its thread never ends.
  QueryThread<std::optional<bool>>& prober =
      *new QueryThread<std::optional<bool>>("recscope-probe");
  QueryThread<DeviceState>& monitor =
      *new QueryThread<DeviceState>("recscope-nvml");
};

std::atomic<QueryThreads*> query_threads{nullptr};
std::atomic_flag has_started_query_threads;

const AtFork query_threads_at_fork({.in_child = [] {
  query_threads = nullptr;
  has_started_query_threads.clear();
}});

} // namespace

void startQueryThreads() {
  if (has_started_query_threads.test_and_set()) {
    return;
  }
  try {
    query_threads = new QueryThreads;
  } catch (const std::exception&) {
    query_threads =
        nullptr; // The job goes on without probes or NVML's readings.
  }
}

std::optional<bool> probe(const Streams& streams) {
  QueryThreads* running = query_threads;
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
  QueryThreads* running = query_threads;
  return running != nullptr ? running->monitor.post([ids = std::move(bus_ids)] {
    return readNvml(ids);
  })
                            : std::future<DeviceState>();
}

} // namespace recscope::observers
