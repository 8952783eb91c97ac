#pragma once

#include <atomic>
#include <thread>

namespace recscope::observers {

/// A lock for data that one thread uses all the time and others hardly ever.
/// Releasing it is a plain store, where a mutex needs a second atomic exchange.
class SpinLock {
 public:
  void lock() noexcept {
    while (is_locked_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      std::this_thread::yield();
    }
  }

  void unlock() noexcept {
    is_locked_.store(false, std::memory_order_release);
  }

 private:
  std::atomic<bool> is_locked_{false};
};

} // namespace recscope::observers
