#pragma once

#include <algorithm>
#include <cstdint>

namespace recscope::observers {

/// Measures the time during which at least one interval is open. Times may come
/// slightly out of order, since each thread reads its clock before it gets a
/// lock.
struct BusyClock {
  uint32_t open = 0;
  uint64_t since_ns = 0; // When the latest busy period began.
  uint64_t until_ns = 0; // When it ended, once `open` is 0.
  uint64_t before_ns = 0;

  void begin(uint64_t now_ns) {
    if (open++ == 0) {
      before_ns += until_ns - since_ns;
      since_ns = until_ns = std::max(now_ns, until_ns);
    }
  }

  void end(uint64_t now_ns) {
    if (open == 1) {
      until_ns = std::max(now_ns, since_ns);
    }
    open -= std::min(open, 1U);
  }

  /// The busy time since `ns`, counting only the latest busy period.
  uint64_t busySince(uint64_t ns, uint64_t now_ns) const {
    const uint64_t from = std::max(ns, since_ns);
    return std::max(open != 0 ? now_ns : until_ns, from) - from;
  }

  uint64_t read(uint64_t now_ns) const {
    return before_ns + (open != 0 ? std::max(now_ns, since_ns) : until_ns) -
        since_ns;
  }
};

} // namespace recscope::observers
