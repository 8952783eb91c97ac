#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace recscope::observers {

/// Measures how much of a forked process's memory is no longer shared with its
/// parent. The kernel must walk all of the pages for that, so it is measured
/// only now and then, and whenever the count of page faults has doubled.
class CopiedPages {
 public:
  /// Returns the note "pages" if it is due.
  std::optional<std::string> read(uint64_t now_ns);

 private:
  uint64_t due_ns_ = 0;
  int64_t due_faults_ = 8192; // Each copy on write counts as a page fault.
  uint64_t most_shared_bytes_ = 0;
};

} // namespace recscope::observers
