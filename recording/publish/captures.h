// Serves `recscope capture`. That makes a file beside the process's own, whose
// one line has a number of steps and a word that tells it from other requests.
// The process appends an empty line once it has seen that, and then a line of
// JSON for each step. python/recscope/_reading/captures.py is the other side.
//
// The process never makes the file, so a job that clears its directory finds
// nothing new there. Removing the file withdraws the request.
#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>

#include "recording/read/close_ups.h"

namespace recscope::recording {

/// One call of an operator or a layer, or one stretch of a phase.
struct CapturedEvent {
  enum class Kind : uint8_t { Operator, Layer, Phase };

  Kind kind;
  uint32_t row; // Of its close-up, or else the phase.
  uint32_t tid;
  uint64_t start_ns;
  uint64_t end_ns;
};

struct CapturedStep {
  CloseUp close_up;
  std::vector<CapturedEvent> events;
  bool is_cut; // It had more than a close-up has room for.
};

class Captures {
 public:
  // Any thread may call these three.

  /// Identifies the request that wants another step, or is 0.
  uint64_t wanted() const {
    return wanted_.load(std::memory_order_relaxed);
  }

  /// A step of `request` has ended, and is to be delivered.
  void count(uint64_t request);
  void deliver(uint64_t request, CapturedStep step);

  /// For the one thread that may touch the directory. `file` is that of the
  /// process, and `epoch_ns` turns its times into Unix times. Returns whether
  /// any step is still to come.
  bool serve(const std::filesystem::path& file, uint64_t epoch_ns);

 private:
  void open(uint64_t steps);

  std::atomic<uint64_t> wanted_{0};
  std::mutex mutex_; // Guards these, and changes to that.
  uint64_t request_ = 0;
  uint64_t uncounted_ = 0;
  size_t num_events_ = 0; // Of the steps that wait to be written.
  std::vector<CapturedStep> delivered_;

  // The serving thread's own.
  std::string line_; // Of the latest request.
  uint64_t unwritten_ = 0;
};

} // namespace recscope::recording
