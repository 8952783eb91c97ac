#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recording/write/store.h"

namespace recscope::recording {

/// All that is known of one step.
struct Step {
  uint64_t start_ns = 0;
  /// What it adds to the time during which any step was open.
  uint64_t busy_ns = 0;
  uint64_t rss_bytes = 0;
  PhaseTimes phases{};
  std::optional<PhaseTimes> device_phases;
  Usage usage{};
  std::string args;
  // In any order, and a key may be there twice.
  std::vector<ScopeTime> scopes;
  std::vector<LineTime> lines;
};

/// Keeps the recent steps one by one, and all of them in windows that merge as
/// the run grows. For one thread at a time.
class HistoryWriter {
 public:
  explicit HistoryWriter(Store& store) : file_(store.file()) {}

  void addRecent(const Step& step);

  /// Adds each step again, in the same order, once its device phases are known
  /// or given up. Returns how it counts.
  Stratum addToWindows(const Step& step);

  /// A trainer calls the next step `number`. False if there is no room for
  /// that.
  bool renumber(uint64_t number);

  /// The longest of the recent steps from that index on.
  uint64_t longestSince(uint64_t index) const;

  uint64_t numSteps() const {
    return num_recent_;
  }

 private:
  bool isSlow(uint64_t duration_ns);
  void mergeWindows();

  File& file_;
  uint64_t num_recent_ = 0;
  uint64_t num_in_windows_ = 0;
  History::State state_{};
  Window open_{};
  std::array<uint64_t, 15> latest_ns_{}; // A ring of durations.
};

} // namespace recscope::recording
