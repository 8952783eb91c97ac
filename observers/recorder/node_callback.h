// Observing each autograd node is most of what a recording costs a job with
// small operators. A job with no labels has no scope to charge a node to, so
// there the callback is off, and each backward pass is one stretch of time.
#pragma once

#include <ATen/record_function.h>

#include <atomic>

namespace recscope::observers {

/// Any thread may call the const methods. The rest need the recorder's mutex.
class NodeCallback {
 public:
  /// The callback is on, and may be turned off until something needs it.
  void manage(at::CallbackHandle handle) {
    handle_ = handle;
    state_ = State::Spare;
  }

  /// In a forked child. Turning the callback on takes a lock of LibTorch's that
  /// a thread of the parent's may have held, so that waits for a backward pass,
  /// which a DataLoader's worker never has.
  void inherit(const NodeCallback& parent) {
    handle_ = parent.handle_;
    state_ = parent.isOff() ? State::LeftOff : State::Needed;
  }

  /// The callback has been removed.
  void forget() {
    state_ = State::Needed;
  }

  bool isSettled() const {
    return state_.load(std::memory_order_relaxed) == State::Needed;
  }

  bool dependsOnLabels() const {
    return state_.load(std::memory_order_relaxed) >= State::Spare;
  }

  /// Keeps it on for the rest of the recording.
  void need() {
    if (isOff()) {
      at::reenableCallback(handle_);
    }
    state_ = State::Needed;
  }

  void beginPass(bool needs_nodes) {
    if (needs_nodes || state_ == State::LeftOff) {
      need();
    } else if (state_ == State::Spare) {
      at::disableCallback(handle_);
      state_ = State::Off;
    }
  }

 private:
  enum class State : uint8_t { Needed, LeftOff, Spare, Off };

  bool isOff() const {
    return state_ == State::Off || state_ == State::LeftOff;
  }

  at::CallbackHandle handle_ = 0;
  std::atomic<State> state_{State::Needed};
};

} // namespace recscope::observers
