// All that a fork must handle is registered here. The child has only the thread
// that forked, so a lock that another thread held would stay locked for good.
#pragma once

#include <mutex>

namespace recscope {

/// Each may be null.
struct ForkHandlers {
  void (*before)() = nullptr;
  void (*in_parent)() = nullptr;
  void (*in_child)() = nullptr;
};

/// Registers the handlers for good. Define one as a static object, so that this
/// happens while the library loads.
class AtFork {
 public:
  explicit AtFork(const ForkHandlers& handlers);
};

/// A lock for `owner` that no thread holds during a fork. Owners may share one,
/// so take no other lock, and run no observer, while you hold it.
std::mutex& forkSafeLock(const void* owner);

} // namespace recscope
