#pragma once

#include "recording/write/store.h"

namespace recscope::recording {

struct Group {
  uint64_t id = 0;
  uint64_t size = 0;
};

/// Counts a rank's collectives by process group. Each `waited_ns` parameter is
/// the rank's total waiting time so far. Not thread-safe.
class CollectiveWriter {
 public:
  explicit CollectiveWriter(Store& store)
      : store_(store), section_(store.file().collectives) {}

  /// Notes that the rank is a member of `group`. Returns null if there is no
  /// room.
  GroupRecord* join(const Group& group);

  /// Counts a launch. `name` is empty for a send or a receive.
  void launch(
      const Group& group,
      std::string_view name,
      uint64_t now_ns,
      uint64_t waited_ns);

  void endWait(uint64_t now_ns, uint64_t waited_ns);

  /// Writes the latest interval spent in communication. `until_ns` is 0 while
  /// that lasts.
  void
  showStretch(uint64_t since_ns, uint64_t until_ns, bool has_failed = false);

 private:
  Store& store_;
  Collectives& section_;
  uint64_t first_ns_ = 0;
  uint64_t first_waited_ns_ = 0;
};

} // namespace recscope::recording
