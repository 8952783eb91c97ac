// What every thread of this process and of its descendants waits for, as far as
// /proc tells.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace recscope::observers {

/// What could end a thread's wait.
enum class Waker : uint8_t {
  Anything, // The thread runs, or waits for a disk, a device or the network.
  Timer,
  Lock, // A lock or a condition, which another thread or process must release.
  TimedLock,
  Pipe,
  Child,
  Poll, // A poll of descriptors, which /proc does not name.
};

struct ThreadState {
  uint32_t pid;
  uint32_t tid;
  Waker waker;
  uint32_t awaited = 0; // The child or the owner of a mutex, if that is known.
  bool has_sockets = false; // Whether its process has any socket open.
  // The status as wait(2) gives it, if its process has ended.
  std::optional<int> status;
};

class TaskReader {
 public:
  /// Returns the threads, except for recscope's and CUDA's. A thread that has
  /// worked since the last call counts as running, and at the first call all
  /// do. The result is empty if there are too many threads, or one cannot be
  /// read.
  std::vector<ThreadState> read(uint64_t now_ns);

 private:
  std::map<uint32_t, uint64_t> cpu_ns_; // By tid.
  uint64_t read_ns_ = 0;
};

} // namespace recscope::observers
