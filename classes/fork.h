// Every fork handler of the plugin is registered here. The child has only the
// thread that forked, so a lock that another thread held would stay locked
// forever.
#pragma once

#include <mutex>

namespace recscope {

/// Any of the handlers may be null.
struct ForkHandlers {
  void (*before)() = nullptr;
  void (*in_parent)() = nullptr;
  void (*in_child)() = nullptr;
};

/// Registers the handlers permanently. Define an AtFork as a static object, so
/// that this happens while the library loads.
class AtFork {
 public:
  explicit AtFork(const ForkHandlers& handlers);
};

/// Returns a mutex for `owner` that no other thread holds during a fork.
/// Several owners may share a mutex, so take no other lock, and run no
/// observer, while you hold it.
std::mutex& forkSafeLock(const void* owner);

} // namespace recscope
