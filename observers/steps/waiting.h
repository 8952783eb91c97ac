// Tells what a sampled thread waits for, from the system call that it is in.
#pragma once

#include <span>

#include "observers/steps/source_lines.h"

namespace recscope::observers {

struct Wait {
  enum class Kind : uint8_t {
    None, // The thread runs, or is ready to.
    Input, // From a socket, a terminal or standard input.
    Pipe,
    Lock, // A wait for another thread, with no timeout.
    TimedLock, // A wait for another thread with a timeout, as for the GIL.
    Sleep,
    Unknown, // The system does not say.
    Other, // Any other wait, such as for a file.
  };

  Kind kind = Kind::None;
  std::string pipe; // The pipe's name in /proc.
};

/// Returns what a thread of this process waits for.
Wait waitOf(uint32_t tid);

/// Where the work that a thread waits for would come from.
enum class Sender : uint8_t {
  None, // The thread runs, or waits for something that its current work needs.
  Outside,
  Thread, // Only another thread of this process can end the wait.
};

/// Tells whether a thread that is in no phase waits for work, and from where.
/// It may read source files. If the wait `is_long`, it may also search /proc
/// for other processes that have the pipe open.
Sender senderOf(
    const Wait& wait,
    std::span<const recording::SampledFrame> stack,
    bool is_long,
    SourceLines& source);

/// What one round of samples shows of the threads that could fill a queue.
struct Senders {
  size_t num_threads = 0; // How many threads Python has.
  size_t num_seen = 0; // How many of them were sampled.
  // How many run the user's code, take part in the steps, or do more than sleep
  // or wait for a lock.
  size_t num_active = 0;
  // A thread that took no part in the steps has ended.
  bool has_ended_one = false;
  // A thread that takes no part in the steps is busy in the user's code.
  bool has_busy_one = false;

  /// Whether an active thread that waits for another thread counts as idle. It
  /// does not if no thread is left to wake it. Nor does it if one of the job's
  /// own threads is busy, since the job is then waiting for its input.
  bool leaveIdle() const {
    const bool are_dead = num_seen >= num_threads && num_active <= 1 &&
        (has_ended_one || num_threads == 1);
    return !are_dead && !has_busy_one;
  }
};

} // namespace recscope::observers
