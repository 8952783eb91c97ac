// The section that says which collectives a rank has launched, and for how long
// it has waited in them.
#pragma once

#include "recording/format/format.h"

namespace recscope::recording {

constexpr uint32_t kMaxGroups = 256;
constexpr uint32_t kMaxLaunches = 4096;

/// A process group that the rank belongs to. Its members launch the same
/// collectives in the same order, so their counts can be compared.
struct GroupRecord {
  uint64_t id; // The same on all of the group's members.
  uint64_t size;
  uint64_t collectives;
  uint64_t messages; // Sends and receives, which only two members see.
  uint64_t latest_ns; // When the latest collective or message was launched.
  uint64_t is_latest_a_message;
  std::array<char, 24> latest_collective; // The operator's name.
};

/// The moment at which the rank launched a collective.
struct Launch {
  // Counts from 1 within the group. It is 0 while the entry is written.
  uint64_t number;
  uint64_t group;
  uint64_t ns;
  uint64_t waited_ns; // The rank's total waiting time before this launch.
};

/// A rank's totals of launches and of waiting, and its latest wait.
struct Waiting {
  uint64_t num_groups;
  uint64_t num_launches;
  // The time from the first launch to the end of the latest wait.
  uint64_t span_ns;
  uint64_t waited_ns;
  // The latest interval spent in communication. `until_ns` is 0 while it lasts.
  uint64_t since_ns;
  uint64_t until_ns;
  uint64_t has_failed; // 1 if it ended with an exception, such as a timeout.
};

struct Collectives {
  Waiting waiting;
  std::array<GroupRecord, kMaxGroups> groups;
  std::array<Launch, kMaxLaunches> launches; // A ring.
};

// A change to any of these needs a new kind of section.
static_assert(sizeof(GroupRecord) == 72 && sizeof(Launch) == 32);
static_assert(sizeof(Waiting) == 56);

} // namespace recscope::recording
