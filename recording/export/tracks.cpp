#include "recording/export/tracks.h"

#include <ranges>

namespace recscope::recording {

void Tracks::releaseUntil(uint64_t ns) {
  for (; !releases_.empty() && releases_.top().ns <= ns; releases_.pop()) {
    const Release& release = releases_.top();
    tracks_[release.track].clear();
    free_.insert(release.track);
    auto& busy = busy_by_task_[release.task];
    std::erase(busy, release.track);
    if (busy.empty() && release.task != 0) {
      busy_by_task_.erase(release.task);
    }
  }
}

std::optional<size_t> Tracks::trackOfParent(
    const Event& event,
    uint64_t end_ns,
    const std::vector<Path>& paths) {
  const PathId parent = paths[event.path].parent;
  if (parent == kRootPath || event.type != RecordType::Scope) {
    return std::nullopt;
  }
  for (const size_t track : std::views::reverse(busy_by_task_[event.task])) {
    auto& stack = tracks_[track];
    while (stack.size() > 1 && stack.back().end_ns <= event.start_ns) {
      stack.pop_back();
    }
    // Names are compared and not paths, because a scope's path changes when one
    // around it ends first.
    if (paths[stack.back().path].name == paths[parent].name &&
        stack.back().end_ns >= end_ns) {
      return track;
    }
  }
  return std::nullopt;
}

size_t Tracks::place(
    const Event& event,
    uint64_t end_ns,
    const std::vector<Path>& paths) {
  releaseUntil(event.start_ns);
  auto track = trackOfParent(event, end_ns, paths);
  if (!track) {
    if (free_.empty()) {
      track = tracks_.size();
      tracks_.emplace_back();
    } else {
      track = free_.extract(free_.begin()).value();
    }
    busy_by_task_[event.task].push_back(*track);
    releases_.push({end_ns, *track, event.task});
  }
  tracks_[*track].push_back({end_ns, event.path});
  return *track;
}

} // namespace recscope::recording
