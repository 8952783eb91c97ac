#pragma once

#include <ranges>
#include <vector>

#include "python/csrc/plugin.h"
#include "python/csrc/python.h"

namespace recscope::python {

/// Identifies the code that enters or exits a label, so that an exit finds its
/// own entry. The addresses are only compared, and never followed.
struct Caller {
  const void* thread;
  const void* context; // Each asyncio task and greenlet has its own.
  const void* frame; // Tells generators apart.

  static Caller now() {
    const PyThreadState* thread = PyThreadState_Get();
#if PY_VERSION_HEX >= 0x030D0000
    const void* frame = thread->current_frame;
#elif PY_VERSION_HEX >= 0x030B0000
    const void* frame = thread->cframe->current_frame;
#else
    const void* frame = thread->frame;
#endif
    return {.thread = thread, .context = thread->context, .frame = frame};
  }

  int closenessTo(const Caller& other) const {
    const bool same_thread = thread == other.thread;
    return (same_thread && context == other.context ? 4 : 0) +
        (frame == other.frame ? 2 : 0) + (same_thread ? 1 : 0);
  }
};

/// The scopes that one record_function object has open. There can be several:
/// users share one object between recursive calls, threads, tasks and
/// generators. Guarded by the GIL, which observers may release, so a Scope must
/// begin before it is added here and end after it is taken out.
class Entries {
 public:
  struct Entry {
    Entry(Scope&& scope, const Caller& caller)
        : scope(std::move(scope)), caller(caller) {}

    Scope scope;
    Caller caller;
    // If a tracer recorded the entry, this is set instead of `scope`. Calling
    // it records the exit.
    Ref trace_exit;
    bool given_to_future = false;
  };

  [[gnu::always_inline]] Entry& add(Scope&& scope) {
    if (latest_) [[unlikely]] {
      makeRoom();
    }
    return latest_.emplace(std::move(scope), Caller::now());
  }

  /// Returns the entry whose Caller is closest to the present one. Among
  /// equally close entries, it returns the latest.
  Entry* ofCaller() {
    Entry* best = latest_ ? &*latest_ : nullptr;
    if (!earlier_.empty()) [[unlikely]] {
      const Caller caller = Caller::now();
      for (Entry& entry : std::views::reverse(earlier_)) {
        if (best == nullptr ||
            caller.closenessTo(entry.caller) >
                caller.closenessTo(best->caller)) {
          best = &entry;
        }
      }
    }
    return best;
  }

  /// The fast path of an exit. If there is only one entry and no tracer
  /// recorded it, this ends its scope. Otherwise it returns false.
  bool endIfAlone() {
    if (!latest_ || !earlier_.empty() || latest_->trace_exit) {
      return false;
    }
    const Scope ending = std::move(latest_->scope);
    latest_.reset();
    return true;
  }

  Entry take(Entry* entry) {
    Entry taken = std::move(*entry);
    if (latest_ && entry == &*latest_) [[likely]] {
      latest_.reset();
    } else {
      earlier_.erase(earlier_.begin() + (entry - earlier_.data()));
    }
    return taken;
  }

 private:
  [[gnu::noinline]] void makeRoom() {
    if (latest_) {
      earlier_.push_back(std::move(*latest_));
    }
  }

  // The latest entry is kept outside the vector, so that a label with one open
  // scope allocates nothing.
  std::optional<Entry> latest_;
  std::vector<Entry> earlier_;
};

} // namespace recscope::python
