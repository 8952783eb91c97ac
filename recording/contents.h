// What one recording file holds, once it has been read and checked.
#pragma once

#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "recording/format.h"

namespace recscope::recording {

struct Totals {
  uint64_t count = 0;
  uint64_t total_ns = 0;
  uint64_t self_ns = 0;
  uint64_t min_ns = std::numeric_limits<uint64_t>::max();
  uint64_t max_ns = 0;
  uint64_t backward_ns = 0;
  std::map<uint32_t, uint64_t> buckets;

  void add(const Totals& other);
};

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

  bool operator==(const Event&) const = default;
};

/// How much of a file to read.
enum class Detail : uint8_t {
  Summary, // Leaves out the finished events, and what ran during a kept scope.
  Events,
};

/// A stretch of a file's time, with both its ends.
struct Period {
  uint64_t start_ns = 0;
  uint64_t end_ns = std::numeric_limits<uint64_t>::max();

  bool overlaps(const Record& record) const {
    return record.end_ns >= start_ns && record.start_ns <= end_ns;
  }
};

struct Contents {
  Header header{}; // Its identity has the rank of its membership, if any.
  std::vector<Path> paths;
  std::vector<Event> finished;
  std::vector<Event> open;
  /// Each starts with the slow scope itself.
  std::vector<std::vector<Event>> kept;
  /// The scope that ended last on the process's main thread.
  std::optional<Event> latest;
  /// No time in the file is outside these.
  uint64_t first_ns = 0;
  uint64_t last_ns = 0;

  const std::string& nameOf(const Event& event) const {
    return event.name.empty() ? paths[event.path].name : event.name;
  }

  int64_t unixNs(uint64_t ns) const {
    return static_cast<int64_t>(ns + header.identity.epoch_ns);
  }
};

inline void Totals::add(const Totals& other) {
  count += other.count;
  total_ns += other.total_ns;
  self_ns += other.self_ns;
  min_ns = std::min(min_ns, other.min_ns);
  max_ns = std::max(max_ns, other.max_ns);
  backward_ns += other.backward_ns;
  for (const auto& [bucket, number] : other.buckets) {
    buckets[bucket] += number;
  }
}

} // namespace recscope::recording
