#include "observers/timeline.h"

#include <algorithm>

namespace recscope::observers {

using recording::kRootPath;

void Timeline::closeSpan(uint64_t next_node) {
  const std::scoped_lock lock(lock_);
  const PathId path = path_.load(std::memory_order_relaxed);
  if (spans_.empty() ? path != kRootPath : path != spans_.back().path) {
    if (spans_.size() == kMaxSpans) {
      spans_.pop_front();
    }
    spans_.push_back({.since = since_, .path = path});
  }
  since_ = next_node;
}

std::optional<PathId> Timeline::find(uint64_t node) const {
  const std::scoped_lock lock(lock_);
  if (node >= since_) {
    return path_.load(std::memory_order_relaxed);
  }
  const auto after = std::ranges::upper_bound(
      spans_, node, {}, [](const Span& span) -> uint64_t {
        return span.since;
      });
  if (after != spans_.begin()) {
    return std::prev(after)->path;
  }
  const bool is_forgotten = spans_.size() == kMaxSpans && node >= first_node_;
  return is_forgotten ? std::nullopt : std::optional(kRootPath);
}

size_t Timeline::size() const {
  const std::scoped_lock lock(lock_);
  return spans_.size();
}

std::shared_ptr<Timeline> Timelines::add(uint64_t thread, uint64_t next_node) {
  const std::scoped_lock lock(mutex_);
  return by_thread_[thread] = std::make_shared<Timeline>(next_node);
}

void Timelines::retire(uint64_t thread) {
  const std::scoped_lock lock(mutex_);
  const size_t spans = by_thread_.at(thread)->size();
  if (spans == 0) {
    by_thread_.erase(thread);
    return;
  }
  retired_.push_back(thread);
  retired_spans_ += spans;
  while (retired_.size() > kMaxRetired || retired_spans_ > kMaxRetiredSpans) {
    const auto oldest = by_thread_.extract(retired_.front());
    retired_.pop_front();
    retired_spans_ -= oldest.mapped()->size();
    last_forgotten_thread_ = std::max(last_forgotten_thread_, oldest.key());
  }
}

std::optional<PathId> Timelines::find(uint64_t thread, uint64_t node) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = by_thread_.find(thread); found != by_thread_.end()) {
    return found->second->find(node);
  }
  return thread <= last_forgotten_thread_ ? std::nullopt
                                          : std::optional(kRootPath);
}

} // namespace recscope::observers
