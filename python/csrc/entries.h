#pragma once

#include <c10/util/SmallVector.h>
#include <recscope/recscope.h>

#include <ranges>

#include "python/csrc/python.h"

namespace recscope::python {

/// The scopes that one record_function object has open. There can be several:
/// users share one object between recursive calls, threads and asyncio tasks.
/// Guarded by the GIL, which observers may release, so a Scope must begin
/// before it is added here and end after it is taken out.
class Entries {
 public:
  struct Entry {
    Scope scope;
    // Who entered. Each asyncio task and greenlet has a context of its own.
    // Both are only ever compared.
    const PyThreadState* thread;
    const PyObject* context;
    bool given_to_future = false;
  };

  void add(Scope&& scope) {
    const PyThreadState* thread = PyThreadState_Get();
    entries_.push_back(
        {.scope = std::move(scope),
         .thread = thread,
         .context = thread->context});
  }

  /// The latest entry of the calling task, else of its thread, else of anyone.
  Entry* ofCaller() {
    if (entries_.size() <= 1) {
      return entries_.empty() ? nullptr : entries_.data();
    }
    const PyThreadState* thread = PyThreadState_Get();
    Entry* best = &entries_.back();
    for (Entry& entry : std::views::reverse(entries_)) {
      if (entry.thread == thread && entry.context == thread->context) {
        return &entry;
      }
      if (entry.thread == thread && best->thread != thread) {
        best = &entry;
      }
    }
    return best;
  }

  Scope take(Entry* entry) {
    Scope scope = std::move(entry->scope);
    entries_.erase(entry);
    return scope;
  }

 private:
  c10::SmallVector<Entry, 1> entries_;
};

} // namespace recscope::python
