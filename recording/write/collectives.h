#pragma once

#include "recording/write/store.h"

namespace recscope::recording {

struct Group {
  uint64_t id = 0;
  uint64_t size = 0;
};

/// Counts a rank's collectives by group. For one thread at a time. Each
/// `waited_ns` is all of the rank's waiting so far.
class CollectiveWriter {
 public:
  explicit CollectiveWriter(Store& store)
      : store_(store), section_(store.file().collectives) {}

  /// Says that the rank is a member. Null if there is no room.
  GroupRecord* join(const Group& group);

  /// A send or a receive has no `name`.
  void launch(
      const Group& group,
      std::string_view name,
      uint64_t now_ns,
      uint64_t waited_ns);

  void endWait(uint64_t now_ns, uint64_t waited_ns);

  /// `until_ns` is 0 while the stretch lasts.
  void
  showStretch(uint64_t since_ns, uint64_t until_ns, bool has_failed = false);

 private:
  Store& store_;
  Collectives& section_;
  uint64_t first_ns_ = 0;
  uint64_t first_waited_ns_ = 0;
};

} // namespace recscope::recording
