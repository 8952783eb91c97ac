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
  uint64_t id; // The same on all of its members.
  uint64_t size;
  uint64_t collectives;
  uint64_t messages; // Sends and receives, which only two members see.
  uint64_t latest_ns; // Of the latest launch of either kind.
  uint64_t is_latest_a_message;
  std::array<char, 24> latest_collective; // Its operator's name.
};

/// The moment at which the rank launched a collective.
struct Launch {
  uint64_t number; // Within its group, from 1. It is 0 while this changes.
  uint64_t group;
  uint64_t ns;
  uint64_t waited_ns; // All of the rank's waiting until then.
};

struct Waiting {
  uint64_t num_groups;
  uint64_t num_launches;
  // From the first launch to the end of the latest wait.
  uint64_t span_ns;
  uint64_t waited_ns;
  // The latest stretch in communication. It has no end while it lasts.
  uint64_t since_ns;
  uint64_t until_ns;
  uint64_t has_failed; // It ended with an exception, such as a timeout.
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
