#pragma once

#include <mutex>
#include <string>

#include "recording/read/contents.h"
#include "recording/write/store.h"

namespace recscope::recording {

/// Copies the slowest instances of one scope out of the rings, together with
/// all that ran meanwhile on any thread.
class Slowest {
 public:
  Slowest(Store& store, std::optional<std::string> name);

  /// Whether scopes of this name are kept. "step #" wants "step 7" too.
  bool wants(std::string_view name) const;

  bool isSlowEnough(uint64_t duration_ns) const {
    return duration_ns > threshold_ns_.load(std::memory_order_relaxed);
  }

  /// Keeps a scope that has just been appended, if it is among the slowest.
  /// That takes about a microsecond for each event that it overlaps.
  void offer(const Record& record);

  /// Offers the first of `events`, with the rest as what ran meanwhile.
  void offer(const std::vector<Event>& events, bool is_complete = true);

 private:
  Store& store_;
  std::optional<std::string> name_;
  // A scope must be slower than this to be kept. Read without the mutex.
  std::atomic<uint64_t> threshold_ns_{0};
  std::mutex mutex_;
  std::array<uint64_t, kNumKept> durations_ns_{};
  uint64_t last_serial_ = 0;
};

} // namespace recscope::recording
