#pragma once

#include <queue>
#include <set>
#include <unordered_map>

#include "recording/read/contents.h"

namespace recscope::recording {

/// Viewers nest the events of a track by time, and reject those that overlap
/// otherwise. So a thread gets as many tracks as it needs for each event to lie
/// directly under its own parent or under nothing.
class Tracks {
 public:
  /// Events come in order of their start. Returns the number of the track.
  size_t
  place(const Event& event, uint64_t end_ns, const std::vector<Path>& paths);

 private:
  struct OpenEvent {
    uint64_t end_ns;
    PathId path;
  };

  /// The moment at which a track's outermost event ends, which frees the track.
  struct Release {
    uint64_t ns;
    size_t track;
    uint32_t task;

    auto operator<=>(const Release&) const = default;
  };

  void releaseUntil(uint64_t ns);
  std::optional<size_t> trackOfParent(
      const Event& event,
      uint64_t end_ns,
      const std::vector<Path>& paths);

  std::vector<std::vector<OpenEvent>> tracks_; // Each a stack, innermost last.
  std::set<size_t> free_;
  std::unordered_map<uint32_t, std::vector<size_t>> busy_by_task_;
  std::priority_queue<Release, std::vector<Release>, std::greater<>> releases_;
};

} // namespace recscope::recording
