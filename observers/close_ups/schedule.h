// Decides when a close-up is due. It counts the turns of the job's loop. A turn
// is a step, or what will become a step if no better source comes.
#pragma once

#include <array>
#include <atomic>

#include "interface/interface.h"

namespace recscope::observers {

class CloseUpSchedule {
 public:
  /// The setting for the whole process.
  static inline std::atomic<RecscopeCloseUps> when{RecscopeCloseUps::Never};

  explicit CloseUpSchedule(uint64_t now_ns) : start_ns_(now_ns) {}

  /// Counts from the start again, because another source now ends the turns.
  void restart();

  /// Notes a turn that took `ns`. Ranks take the scheduled close-ups whatever
  /// those cost, so that all ranks take them in the same steps.
  void noteTurn(uint64_t ns, uint64_t now_ns, bool is_rank);

  /// Whether to aim a close-up at a stall that recurs regularly. It is set for
  /// a job on a device, since samples do not say which line launched the
  /// device's work.
  bool follows_stalls = false;

  bool isDue() const {
    return is_due_ || when == RecscopeCloseUps::Always;
  }

  /// A job that has had no whole close-up is observed for stretches of fixed
  /// length. Returns the length of the stretch that is due now, or 0.
  uint64_t stretchDue(uint64_t now_ns);

  /// Notes a close-up that has ended. Unless it `is_done`, it is tried again, a
  /// few times at most.
  void noteCloseUp(uint64_t cost_ns, bool is_done);
  void addCost(uint64_t cost_ns) {
    cost_ns_ += cost_ns;
  }

 private:
  static constexpr uint64_t kFirstTurn = 3;

  bool hasSlowedDown(uint64_t ns);
  bool expectsAStall(uint64_t ns);

  const uint64_t start_ns_;
  uint64_t turns_ = 0;
  uint64_t next_turn_ = kFirstTurn;
  uint64_t next_stretch_ns_ = 1'000'000'000; // Measured from start_ns_.
  bool is_due_ = false;
  unsigned tries_ = 0;
  unsigned num_done_ = 0;
  uint64_t cost_ns_ = 0;
  uint64_t latest_cost_ns_ = 0;
  // The shortest turn in the current group of turns, and in the first group
  // that ended after the last close-up.
  uint64_t shortest_ns_ = UINT64_MAX;
  uint64_t level_ns_ = 0;
  std::array<uint64_t, 2> latest_ns_{}; // The durations of the last two turns.
  // The latest turn that was far longer than the two before it.
  uint64_t stall_ = 0;
  // The number of turns between the last two stalls.
  uint64_t stall_period_ = 0;
  // Whether the last two of those periods were equal.
  bool is_regular_ = false;
  unsigned stalls_left_ = 2; // How many more stalls may get a close-up.
};

} // namespace recscope::observers
