#pragma once

#include <unordered_set>

#include "observers/steps/tally.h"

namespace recscope::observers {

/// Joins the pieces between the steps of optimizers into steps. A step is one
/// round of them, which shows to be over when one of them steps again. After
/// that it is known which comes last, and a round ends as soon as that one has
/// stepped.
class Rounds {
 public:
  /// `piece` has ended with a step of `optimizer`, which is 0 if unknown. Calls
  /// `commit` with each step that this completes.
  template <typename Commit>
  void add(Piece piece, uint64_t optimizer, Commit commit) {
    optimizer = optimizer != 0 ? optimizer : closer_.value_or(latest_);
    if (optimizers_.contains(optimizer) ||
        optimizers_.size() == kMaxOptimizers) {
      closer_ = latest_;
      flush(commit);
    }
    extend(std::move(piece));
    optimizers_.insert(latest_ = optimizer);
    if (optimizer == closer_) {
      flush(commit);
    }
  }

  /// Whether an optimizer has stepped, and it cannot yet be known that this has
  /// ended the first step. With one optimizer it has.
  bool isFirstPending() const {
    return round_ && !closer_;
  }

  /// Call it only while the first is pending.
  const recording::Step& first() const {
    return round_->step; // NOLINT(bugprone-unchecked-optional-access)
  }

  void extend(Piece piece) {
    if (round_) {
      round_->append(std::move(piece));
    } else {
      round_ = std::move(piece);
    }
  }

  template <typename Commit>
  void flush(Commit commit) {
    optimizers_.clear();
    if (auto round = std::exchange(round_, std::nullopt)) {
      commit(std::move(*round));
    }
  }

 private:
  // A job may have one for each parameter, or make a new one for each step.
  static constexpr size_t kMaxOptimizers = 4096;

  std::optional<Piece> round_;
  std::unordered_set<uint64_t> optimizers_;
  uint64_t latest_ = 0;
  std::optional<uint64_t> closer_;
};

} // namespace recscope::observers
