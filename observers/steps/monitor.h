#pragma once

#include <condition_variable>
#include <thread>

#include "interface/interface.h"
#include "observers/steps/steps.h"

namespace recscope::observers {

/// The two threads that watch a Python process while it records: the sampler of
/// stacks, and the heartbeat. Neither enters the interpreter, so both go on
/// while a thread holds the GIL for good.
class Monitor {
 public:
  /// A process has these threads only once it has been given a sampler. Call
  /// this before attach.
  static void setSampler(RecscopeSampler sampler);

  /// `steps` must live until detach returns.
  void attach(Steps& steps);
  void detach();

  /// Ends the threads until each pause has been matched by a resume.
  void pause();
  void resume();

  /// Waits for the threads that detach or pause have ended. Hold no lock.
  void join();

 private:
  void restart();
  bool sleep(std::unique_lock<std::mutex>& lock, uint64_t life, uint64_t ns);
  void noteTorn();
  void beat(uint64_t life);
  void sample(uint64_t life, RecscopeSampler sampler);

  std::mutex mutex_; // Guards the rest.
  std::condition_variable changed_;
  Steps* steps_ = nullptr;
  // The stacks cannot be read, until the next attach.
  bool is_sampling_off_ = false;
  // The samples taken since the last attach or counted loss.
  uint64_t taken_ = 0;
  // The torn samples that have not been counted as a loss yet.
  uint64_t torn_ = 0;
  uint32_t pauses_ = 0;
  // A generation number. Each thread ends once this differs from the value that
  // it was started with.
  uint64_t life_ = 0;
  std::vector<std::thread> running_;
  std::vector<std::thread> ended_;
  Gauges gauges_;
};

} // namespace recscope::observers
