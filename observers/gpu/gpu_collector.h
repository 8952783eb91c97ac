#pragma once

#include <condition_variable>
#include <thread>

#include "observers/gpu/gpu_matcher.h"

namespace recscope::observers {

struct Session;

/// Holds CUPTI for a session, and has its records delivered twice a second so
/// that a live reader sees them and a crash loses few.
class GpuCollector {
 public:
  /// Throws GpuUnavailable. Call stop() before the session ends.
  explicit GpuCollector(Session& session);

  enum class Reason : uint8_t {
    RecordingEnds,
    // The main process may stop at any moment, when waiting for the device
    // could break a graph capture, so this reason does not wait.
    MainHasStopped,
    ProfilerWillBegin,
    ProfilerHasBegun,
    ProcessExits, // CUDA may be gone already.
  };

  /// Any thread may call it, any number of times.
  void stop(Reason reason);

 private:
  void poll();
  void release(Reason reason);

  Session& session_;
  const uint8_t number_;
  GpuMatcher matcher_;

  std::mutex mutex_; // CUPTI's callbacks never take it.
  std::condition_variable stopped_;
  bool is_stopped_ = false;
  std::once_flag joined_;
  std::thread poller_;
};

} // namespace recscope::observers
