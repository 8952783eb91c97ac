// Finds the scope that made an autograd node. A thread numbers its nodes in
// sequence, so it is enough to note the next number whenever the thread's
// innermost scope changes. The operators that make the nodes need no observer.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "observers/node_ranges.h"
#include "observers/spin_lock.h"
#include "recording/format/format.h"

namespace recscope::observers {

using recording::PathId;

/// Where a node was made: the path, and a moment within that instance of the
/// scope.
struct Origin {
  /// For `moment.ns`: the thread is still in that scope.
  static constexpr uint64_t kNow = UINT64_MAX;

  PathId path = recording::kRootPath;
  recording::Link moment{};
};

/// Which path one thread was in as it made each node. That thread writes the
/// timeline, and any thread may read it.
class Timeline {
 public:
  static constexpr size_t kMaxSpans = 1U << 16U;

  static constexpr size_t kMaxMoments = 1U << 14U;

  static constexpr size_t kMaxLabelPoints = 1U << 18U;

  Timeline(uint32_t tid, uint64_t next_node)
      : tid_(tid), first_node_(next_node), since_(next_node) {}

  /// The nodes from `next_node` on belong to `path`.
  void switchTo(PathId path, uint64_t next_node, uint64_t now_ns) {
    if (next_node != since_) [[unlikely]] {
      closeSpan(next_node, now_ns);
    }
    path_.store(path, std::memory_order_relaxed);
  }

  /// Charges the nodes since the last switch to no scope. Call it when there is
  /// no telling which scope made them.
  void disownLatest() {
    path_.store(recording::kRootPath, std::memory_order_relaxed);
  }

  /// Returns nothing if the node is older than the kMaxSpans that are
  /// remembered.
  std::optional<Origin> find(uint64_t node) const;

  /// Notes that the compiled graph whose autograd node is `node` was in `path`
  /// at `label_point`. The first note for a point stays, because a later graph
  /// that runs with no node of its own reports the same `node`.
  void addLabelPoint(uint64_t node, size_t label_point, PathId path);
  std::optional<PathId> findLabelPoint(uint64_t node, size_t label_point) const;

  size_t size() const;

 private:
  struct Span {
    uint64_t since : 48;
    uint64_t path : 16;
  };

  // Moments are kept apart from spans, since one span can cover many instances
  // of a scope.
  struct Moment {
    uint64_t since;
    uint64_t ns;
  };

  struct Graph {
    uint64_t node;
    std::vector<std::optional<PathId>> paths; // By label_point.
  };

  void closeSpan(uint64_t next_node, uint64_t now_ns);

  const uint32_t tid_;
  const uint64_t first_node_;
  // The owning thread takes it to change anything but path_.
  mutable SpinLock lock_;
  NodeRanges<Span, kMaxSpans> spans_;
  // These two fields are in the middle of the object, so that no other thread's
  // memory shares their cache line. Aligning the whole object would fragment
  // the heap as threads come and go.
  uint64_t since_;
  std::atomic<PathId> path_{recording::kRootPath};
  NodeRanges<Moment, kMaxMoments> moments_;
  std::deque<Graph> graphs_;
  // The size of graphs_, in label points. Each graph counts as a few more, for
  // its own memory.
  size_t num_label_points_ = 0;
};

/// The timelines of all threads, by RecordFunction::currentThreadId(). Those of
/// threads that have exited stay a while, for a backward pass that comes later.
class Timelines {
 public:
  std::shared_ptr<Timeline>
  add(uint64_t thread, uint32_t tid, uint64_t next_node);
  void retire(uint64_t thread);
  std::optional<Origin> find(uint64_t thread, uint64_t node);
  std::optional<PathId>
  findLabelPoint(uint64_t thread, uint64_t node, size_t label_point);

  /// Whether any thread has made a node in a scope that it has since left.
  bool haveNodesOfScopes();

 private:
  static constexpr size_t kMaxRetired = 1024;
  static constexpr size_t kMaxRetiredSpans = 4 * Timeline::kMaxSpans;

  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<Timeline>> by_thread_;
  std::deque<uint64_t> retired_;
  size_t retired_spans_ = 0;
  uint64_t last_forgotten_thread_ = 0;
};

} // namespace recscope::observers
