#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace recscope::observers {

/// Tells how much of a forked process's memory it no longer shares with its
/// parent. That takes a walk through all of its pages, so it does so seldom,
/// and whenever its page faults have doubled.
class OwnPages {
 public:
  /// Returns the note "pages" if it is due.
  std::optional<std::string> read(uint64_t now_ns);

 private:
  uint64_t due_ns_ = 0;
  int64_t due_faults_ = 8192; // Each page that is copied is a fault.
  uint64_t most_shared_bytes_ = 0;
};

} // namespace recscope::observers
