// The process's one ledger, for as long as a recording tracks memory. Tensors
// are made and freed on any thread, also after that. Any thread may call these.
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

/// Says where the calling thread is. It runs under a device allocator's lock,
/// so it must not ask for the GIL.
using Locate = Whereabouts (*)();

/// `writer` must live until stop returns.
void start(recording::Writer& writer, Locate locate, uint64_t now_ns);
void stop();

struct Tracker {
  std::atomic<Locate> locate{nullptr}; // Null unless it is tracking.
  SpinLock
      lock; // Guards the rest. No other lock is taken under it but a path's.
  const recording::Writer* writer = nullptr;
  std::optional<Ledger> ledger;
  bool has_cuda = false; // The ledger has what CUDA held before it.
};

/// A forked child has a new one, which tracks nothing yet.
Tracker& tracker();

inline bool isOn() {
  return tracker().locate.load(std::memory_order_relaxed) != nullptr;
}

/// Calls `action(ledger)`, if there is one.
template <typename Action>
void withLedger(Action action) {
  if (Tracker& all = tracker(); isOn()) {
    const std::scoped_lock lock(all.lock);
    if (all.ledger) {
      action(*all.ledger);
    }
  }
}

/// Calls `action(ledger, maker)` in the same way.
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
