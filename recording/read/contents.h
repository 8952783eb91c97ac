// What one recording file holds, once it has been read and checked.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "recording/read/columns.h"
#include "recording/read/file_copy.h"

namespace recscope::recording {

struct Path {
  PathId parent = kRootPath;
  PathKind kind = PathKind::Scope;
  std::string name;
  Totals totals;
};

struct Event {
  uint64_t start_ns = 0;
  uint64_t end_ns = 0; // 0 while open.
  uint32_t pid = 0;
  uint32_t tid = 0;
  uint32_t task = 0;
  PathId path = kRootPath;
  RecordType type = RecordType::Scope;
  Link link{};
  std::string name; // Empty if it is the path's.
  std::optional<std::string> args;
  /// The part of its duration that is not in its path's total.
  uint64_t idle_ns = 0;
  uint64_t suspended_since_ns = 0; // 0 unless it is open and suspended.

  bool operator==(const Event&) const = default;
};

/// A range of times on a file's clock. It includes both of its ends.
struct Period {
  uint64_t start_ns = 0;
  uint64_t end_ns = std::numeric_limits<uint64_t>::max();

  bool overlaps(const Record& record) const {
    return record.end_ns >= start_ns && record.start_ns <= end_ns;
  }
};

/// All of a file but its finished events.
struct Contents : Vitals {
  Header header{};
  std::vector<Path> paths;
  std::vector<Event> open;
  /// The slow scopes that were kept, without what ran meanwhile.
  std::vector<Event> kept;
  EventIndex index;
  /// No time in the file is outside these.
  uint64_t first_ns = 0;
  uint64_t last_ns = 0;

  const std::string& nameOf(const Event& event) const {
    return event.name.empty() ? paths[event.path].name : event.name;
  }

  /// Returns the event's idle time, including a suspension that still lasts.
  uint64_t idleNs(const Event& event) const {
    const uint64_t since_ns = event.suspended_since_ns;
    return event.idle_ns +
        (since_ns != 0 ? last_ns - std::min(since_ns, last_ns) : 0);
  }

  int64_t unixNs(uint64_t ns) const {
    return static_cast<int64_t>(ns + header.identity.epoch_ns);
  }
};

/// The events that a file held when its Contents were read.
struct Events {
  std::vector<Event> finished; // The events in the rings, in no order.
  std::vector<Event> open;
  /// Each list has a slow scope that was kept, and then what ran meanwhile.
  std::vector<std::vector<Event>> kept;
  /// How many events and kept scopes a live job has since replaced.
  uint64_t replaced = 0;
};

} // namespace recscope::recording
