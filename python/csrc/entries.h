#pragma once

#include <c10/util/SmallVector.h>
#include <recscope/recscope.h>

#include <algorithm>
#include <ranges>

#include "python/csrc/python.h"

namespace recscope::python {

/// Who enters or exits. The addresses are only ever compared.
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
    Scope scope;
    Caller caller;
    // Set in place of `scope` if a tracer recorded the entry. Records the exit.
    Ref trace_exit;
    bool given_to_future = false;
  };

  Entry& add(Scope&& scope) {
    entries_.push_back({.scope = std::move(scope), .caller = Caller::now()});
    return entries_.back();
  }

  /// The latest of the entries that were made closest to the caller.
  Entry* ofCaller() {
    if (entries_.size() <= 1) {
      return entries_.empty() ? nullptr : entries_.data();
    }
    const Caller caller = Caller::now();
    return &*std::ranges::max_element(
        std::views::reverse(entries_), {}, [&](const Entry& entry) {
          return caller.closenessTo(entry.caller);
        });
  }

  Entry take(Entry* entry) {
    Entry taken = std::move(*entry);
    entries_.erase(entry);
    return taken;
  }

 private:
  c10::SmallVector<Entry, 1> entries_;
};

} // namespace recscope::python
