#pragma once

#include <mutex>
#include <string>

#include "recording/contents.h"
#include "recording/store.h"

namespace recscope::recording {

/// Copies the slowest instances of one scope out of the rings, together with
/// all that ran meanwhile on any thread.
class Slowest {
 public:
  Slowest(Store& store, std::optional<std::string> name);

  /// Whether scopes of this name are kept. "step #" wants "step 7" too.
  bool wants(std::string_view name) const;

  /// Keeps a scope that has just been appended, if it is among the slowest.
  void offer(const Record& record);

  /// The same for the first of `events`, with the rest as what ran meanwhile.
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
