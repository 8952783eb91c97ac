// The recorder's two callbacks in LibTorch's list: one for user scopes, and one
// for autograd nodes and, if they are recorded, operators.
//
// Each autograd node copies that list twice, so any callback in it, even a
// disabled one, slows a backward pass of small operators by about 5%. A job
// with no labels has no scope to charge a node to. For such a job the callback
// for nodes is removed, and the one for scopes is withdrawn during each pass.
#pragma once

#include <ATen/record_function.h>

#include <atomic>
#include <optional>

namespace recscope::observers {

/// Any thread may call the const methods. The rest need the recorder's mutex.
class TorchCallbacks {
 public:
  /// Adds both callbacks. Without `needs_nodes`, a backward pass may remove
  /// them for as long as nothing needs them.
  void add(
      const at::RecordFunctionCallback& scopes,
      const at::RecordFunctionCallback& nodes,
      bool needs_nodes);
  void remove();

  /// Takes over the parent's callbacks in a forked child. Adding a callback
  /// takes a lock in LibTorch that another thread may have held at the fork. So
  /// the child adds none until it runs a backward pass, which a DataLoader
  /// worker never does.
  void inherit(const TorchCallbacks& parent);

  /// Whether both callbacks stay in the list until the recording ends.
  bool isSettled() const {
    return state_.load(std::memory_order_relaxed) == State::Settled;
  }

  /// Whether the job has had no label yet. Its first label would make the
  /// callback for nodes necessary.
  bool dependsOnLabels() const {
    return state_.load(std::memory_order_relaxed) == State::NoLabelsYet;
  }

  /// Keeps both callbacks in the list for the rest of the recording.
  void settle();

  /// With `may_withdraw`, the callback for scopes may be out of the list until
  /// restoreScopes is called.
  void beginBackwardPass(bool needs_nodes, bool may_withdraw);
  void restoreScopes();

 private:
  enum class State : uint8_t { Settled, NoLabelsYet, InheritedWithoutNodes };

  struct Entry {
    void add();
    void remove();

    std::optional<at::RecordFunctionCallback> callback;
    at::CallbackHandle handle = 0; // 0 while the callback is not in the list.
  };

  Entry scopes_;
  Entry nodes_;
  uint64_t passes_ = 0;
  std::atomic<State> state_{State::Settled};
};

} // namespace recscope::observers
