// Serves `recscope capture`. The command creates a request file beside the
// process's recording. Its one line has a number of steps and a random word
// that tells it from other requests. The process appends an empty line once it
// has seen the request, and then a line of JSON for each step.
// python/recscope/_reading/captures.py is the command's side.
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
  uint32_t row; // The row in the step's close-up, or for Kind::Phase the phase.
  uint32_t tid;
  uint64_t start_ns;
  uint64_t end_ns;
};

struct CapturedStep {
  CloseUp close_up;
  std::vector<CapturedEvent> events;
  bool is_cut; // The step had more than a close-up has room for.
};

class Captures {
 public:
  // Any thread may call these three.

  /// Returns the id of the request that wants another step, or 0 if none does.
  uint64_t wanted() const {
    return wanted_.load(std::memory_order_relaxed);
  }

  /// Counts a step of `request` that has ended. `deliver` hands it over later.
  void count(uint64_t request);
  void deliver(uint64_t request, CapturedStep step);

  /// Looks for a new request, and appends the delivered steps to the request's
  /// file. Only the thread that may touch the directory calls this. `file` is
  /// the process's recording, and `epoch_ns` turns its times into Unix times.
  /// Returns whether any step is still to come.
  bool serve(const std::filesystem::path& file, uint64_t epoch_ns);

 private:
  void open(uint64_t steps);

  std::atomic<uint64_t> wanted_{0};
  // This guards the next four fields, and all writes to wanted_.
  std::mutex mutex_;
  uint64_t request_ = 0;
  uint64_t uncounted_ = 0;
  size_t num_events_ = 0; // How many events the steps in delivered_ have.
  std::vector<CapturedStep> delivered_;

  // Only the thread that calls serve() uses these two.
  std::string line_; // The first line of the latest request.
  uint64_t unwritten_ = 0;
};

} // namespace recscope::recording
