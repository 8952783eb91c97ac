#include "observers/timeline.h"

#include <algorithm>

namespace recscope::observers {

using recording::kRootPath;

void Timeline::closeSpan(uint64_t next_node, uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  const PathId path = path_.load(std::memory_order_relaxed);
  const Span* latest = spans_.latest();
  if (path != (latest != nullptr ? latest->path : kRootPath)) {
    spans_.add({.since = since_, .path = path});
  }
  if (path != kRootPath) {
    moments_.add({.since = since_, .ns = now_ns});
  }
  since_ = next_node;
}

std::optional<Origin> Timeline::find(uint64_t node) const {
  const std::scoped_lock lock(lock_);
  if (node >= since_) {
    return Origin{path_.load(std::memory_order_relaxed), {Origin::kNow, tid_}};
  }
  if (const Span* span = spans_.covering(node)) {
    const Moment* moment = moments_.covering(node);
    return Origin{
        static_cast<PathId>(span->path),
        {moment != nullptr ? moment->ns : 0, tid_}};
  }
  const bool is_forgotten = spans_.isFull() && node >= first_node_;
  return is_forgotten ? std::nullopt : std::optional(Origin());
}

void Timeline::addLabelPoint(uint64_t node, size_t label_point, PathId path) {
  constexpr size_t kPerGraph = 16;
  if (label_point >= kMaxLabelPoints / 2) {
    return;
  }
  const std::scoped_lock lock(lock_);
  if (graphs_.empty() || graphs_.back().node != node) {
    graphs_.push_back({.node = node});
    num_label_points_ += kPerGraph;
  }
  auto& paths = graphs_.back().paths;
  if (label_point >= paths.size()) {
    num_label_points_ += label_point + 1 - paths.size();
    paths.resize(label_point + 1);
  }
  paths[label_point] = paths[label_point].value_or(path);
  for (; num_label_points_ > kMaxLabelPoints; graphs_.pop_front()) {
    num_label_points_ -= kPerGraph + graphs_.front().paths.size();
  }
}

std::optional<PathId> Timeline::findLabelPoint(
    uint64_t node,
    size_t label_point) const {
  const std::scoped_lock lock(lock_);
  const auto graph = std::ranges::lower_bound(graphs_, node, {}, &Graph::node);
  const bool is_known = graph != graphs_.end() && graph->node == node &&
      label_point < graph->paths.size();
  return is_known ? graph->paths[label_point] : std::nullopt;
}

size_t Timeline::size() const {
  const std::scoped_lock lock(lock_);
  return std::max({spans_.size(), moments_.size(), num_label_points_ / 4});
}

std::shared_ptr<Timeline>
Timelines::add(uint64_t thread, uint32_t tid, uint64_t next_node) {
  const std::scoped_lock lock(mutex_);
  return by_thread_[thread] = std::make_shared<Timeline>(tid, next_node);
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

std::optional<Origin> Timelines::find(uint64_t thread, uint64_t node) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = by_thread_.find(thread); found != by_thread_.end()) {
    return found->second->find(node);
  }
  return thread <= last_forgotten_thread_ ? std::nullopt
                                          : std::optional(Origin());
}

std::optional<PathId>
Timelines::findLabelPoint(uint64_t thread, uint64_t node, size_t label_point) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_thread_.find(thread);
  return found != by_thread_.end()
      ? found->second->findLabelPoint(node, label_point)
      : std::nullopt;
}

bool Timelines::haveNodesOfScopes() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(
      by_thread_, [](const auto& entry) { return entry.second->size() != 0; });
}

} // namespace recscope::observers
