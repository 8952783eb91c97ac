#pragma once

#include "recording/write/step_groups.h"
#include "recording/write/store.h"

namespace recscope::recording {

/// Keeps the recent steps one by one, and all steps in windows that merge as
/// the run grows. Not thread-safe.
class HistoryWriter {
 public:
  explicit HistoryWriter(Store& store) : file_(store.file()) {}

  void addRecent(const Step& step);

  /// Call this for each step after addRecent, in the same order, once the
  /// step's device phases are known or given up. Returns the step's index.
  uint64_t addToWindows(const Step& step);

  /// Notes that the job calls the next step `number`. Returns false if there is
  /// no room.
  bool renumber(uint64_t number);

  /// The duration of the longest recent step from `index` on.
  uint64_t longestSince(uint64_t index) const;

  uint64_t numSteps() const {
    return num_recent_;
  }

 private:
  void mergeWindows();

  File& file_;
  uint64_t num_recent_ = 0;
  uint64_t num_in_windows_ = 0;
  HistoryState state_{};
  Window open_{};
};

} // namespace recscope::recording
