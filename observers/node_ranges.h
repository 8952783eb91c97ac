#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

namespace recscope::observers {

/// The latest `Capacity` of a series of consecutive ranges of autograd's node
/// numbers. A Range has `since`, the number of its first node, and lasts until
/// the next range begins. Not thread-safe, even to read.
template <typename Range, size_t Capacity>
class NodeRanges {
 public:
  void add(const Range& range) {
    if (isFull()) {
      ranges_.pop_front();
    }
    ranges_.push_back(range);
  }

  /// Returns the range that holds `node`, or null if the node is older than all
  /// ranges.
  const Range* covering(uint64_t node) const {
    // A backward pass meets the nodes from the newest to the oldest, so the
    // answer is usually at or just before the previous answer. A binary search
    // would miss the cache at each of its probes.
    for (size_t back = 0; back < kNearby && back < found_; ++back) {
      const auto range = ranges_.begin() + (found_ - back - 1);
      if (range->since <= node) {
        const auto next = std::next(range);
        if (next != ranges_.end() && next->since <= node) {
          break;
        }
        found_ -= back;
        return &*range;
      }
    }
    const auto after = std::ranges::upper_bound(
        ranges_, node, {}, [](const Range& range) -> uint64_t {
          return range.since;
        });
    found_ = after - ranges_.begin();
    return found_ == 0 ? nullptr : &*std::prev(after);
  }

  const Range* latest() const {
    return ranges_.empty() ? nullptr : &ranges_.back();
  }

  size_t size() const {
    return ranges_.size();
  }

  bool isFull() const {
    return ranges_.size() == Capacity;
  }

 private:
  static constexpr size_t kNearby = 4;

  std::deque<Range> ranges_;
  mutable size_t found_ = 0; // One past the index of the last answer.
};

} // namespace recscope::observers
