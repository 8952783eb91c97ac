// Holds the process's one ledger, for as long as a recording tracks memory. Any
// thread may call these functions at any time, since tensors are still made and
// freed after the recording has stopped.
#pragma once

#include <atomic>
#include <mutex>

#include "observers/memory/ledger.h"
#include "observers/spin_lock.h"

namespace recscope::observers::memory {

/// A maker, with the recording that its path and its line belong to.
struct Whereabouts {
  const recording::Writer* writer = nullptr;
  Maker maker;
};

/// Says where the calling thread is. The function runs under a device
/// allocator's lock, so it must not ask for the GIL.
using Locate = Whereabouts (*)();

/// `writer` must live until stop returns.
void start(recording::Writer& writer, Locate locate, uint64_t now_ns);
void stop();

struct Tracker {
  std::atomic<Locate> locate{nullptr}; // Null unless memory is being tracked.
  // Guards the fields below. The only lock that is taken under it is the path
  // table's.
  SpinLock lock;
  const recording::Writer* writer = nullptr;
  std::optional<Ledger> ledger;
  // The ledger follows CUDA, and has what CUDA held before the recording.
  bool has_cuda = false;
};

/// A forked child gets a new tracker, which tracks nothing yet.
Tracker& tracker();

inline bool isOn() {
  return tracker().locate.load(std::memory_order_relaxed) != nullptr;
}

/// Calls `action(ledger)` under the lock, if memory is being tracked.
template <typename Action>
void withLedger(Action action) {
  if (Tracker& all = tracker(); isOn()) {
    const std::scoped_lock lock(all.lock);
    if (all.ledger) {
      action(*all.ledger);
    }
  }
}

/// Like withLedger, but calls `action(ledger, maker)` with the calling thread's
/// place in the job.
template <typename Action>
void withLedgerHere(Action action) {
  if (const Locate locate = tracker().locate.load(std::memory_order_relaxed)) {
    const Whereabouts here = locate();
    withLedger([&](Ledger& ledger) {
      if (here.writer == tracker().writer) {
        action(ledger, here.maker);
      }
    });
  }
}

} // namespace recscope::observers::memory
