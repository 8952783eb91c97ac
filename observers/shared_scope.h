#pragma once

#include <c10/util/intrusive_ptr.h>

#include <mutex>
#include <unordered_map>
#include <vector>

#include "observers/busy_clock.h"
#include "observers/spin_lock.h"
#include "recording/format/format.h"

namespace recscope::observers {

class Tally;

/// The part of an open scope that other threads can reach. A scope gets one if
/// it may enclose work that runs elsewhere: a generator, which any thread may
/// resume, and every scope while tasks are followed. Thread-safe.
class SharedScope final : public c10::intrusive_ptr_target {
 public:
  using Ptr = c10::intrusive_ptr<SharedScope>;

  /// What a thread needs in order to open scopes inside this one.
  struct Place {
    uint64_t session; // Its Session::id.
    const void* record;
    recording::PathId path;
    recording::PathId making;
    Tally* tally;
    bool is_step;
    bool is_rerun;
  };

  /// The parts of a scope's duration that are not its own.
  struct Times {
    uint64_t idle_ns = 0;
    uint64_t covered_ns = 0; // The time in its children, and the idle time.
  };

  /// `slot` and `parent` may be null.
  SharedScope(
      const Place& place,
      const BusyClock& covered,
      recording::OpenSlot* slot,
      Ptr parent);

  /// Returns `scope` or its nearest ancestor that still takes children, or null
  /// if there is none in this session.
  static SharedScope* nearestOpen(SharedScope* scope, uint64_t session);

  // Only a thread that is in the scope's session may call the next five
  // methods. Between cover and uncover, the time is not the scope's self time.

  void cover(uint64_t now_ns);
  void uncover(uint64_t now_ns);
  void suspend(uint64_t now_ns);
  void resume(uint64_t now_ns);
  Times end(uint64_t now_ns);

  /// Leaves the scope open, but lets it take no more children.
  void detach() {
    takes_children_.store(false, std::memory_order_relaxed);
  }

  bool takesChildren() const {
    return takes_children_.load(std::memory_order_relaxed);
  }

  const Place place;

 private:
  // The chain of parents is cut at this depth. Scopes that overlap in turn
  // would otherwise form a chain with no end.
  static constexpr uint32_t kMaxDepth = 256;

  void showInSlot(uint64_t idle_ns, uint64_t suspended_since_ns);

  const uint32_t depth_;
  const Ptr parent_;
  std::atomic<bool> takes_children_{true};

  SpinLock lock_; // Guards the rest. No other lock is taken under it.
  BusyClock covered_;
  BusyClock suspended_;
  recording::OpenSlot* slot_; // Null once the scope has ended.
};

/// The generators that have yielded, by their records. Each entry has the
/// generator's own scope first, then those that were open inside it.
/// Thread-safe.
class SuspendedScopes {
 public:
  using Scopes = std::vector<SharedScope::Ptr>;

  void put(const void* record, Scopes scopes);
  Scopes take(const void* record);

 private:
  std::mutex mutex_;
  std::unordered_map<const void*, Scopes> by_record_;
};

} // namespace recscope::observers
