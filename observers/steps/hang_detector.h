#pragma once

#include "observers/steps/steps.h"
#include "observers/stuck/tasks.h"

namespace recscope::observers {

/// Once the thread that steps has stayed at one place for seconds, this writes
/// the note "stuck", which says where every thread is and what it waits for.
/// Only the sampler's thread uses it.
class HangDetector {
 public:
  /// The state of all the threads at one moment.
  struct Look {
    struct PythonThread {
      ThreadState task;
      std::deque<std::string> texts;
      std::vector<recording::SampledFrame> stack;
    };

    std::vector<PythonThread> threads; // The stuck thread comes first.
    std::vector<ThreadState> others;
  };

  explicit HangDetector(RecscopeSampler sampler) : sampler_(sampler) {}

  /// Returns the threads to pass to look if a look is due, and otherwise none.
  std::vector<Thread> due(Steps& steps, uint64_t now_ns);

  /// Reads the threads' stacks and waits. That is slow, so hold no lock.
  Look look(std::span<const Thread> threads, uint64_t now_ns);

  void write(Steps& steps, const Look& look, uint64_t now_ns);

 private:
  const RecscopeSampler sampler_;
  TaskReader tasks_;
  uint64_t since_ns_ = 0; // Since when the thread has stayed at its place.
  uint64_t due_ns_ = 0;
  uint64_t longest_ns_ = 0; // The longest of its earlier stays at one place.
  uint64_t seen_ns_ = 0; // When the thread was last seen at its place.
  std::optional<std::vector<std::string>> native_;
  bool has_noted_ = false; // Whether the note has been written for this stay.
  bool has_steps_ = false;
};

} // namespace recscope::observers
