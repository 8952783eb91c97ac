#include "observers/close_ups/schedule.h"

#include <algorithm>
#include <utility>

namespace recscope::observers {
namespace {

// The number of turns grows by this factor between scheduled close-ups.
constexpr uint64_t kGrowth = 3;
constexpr double kBudget = 0.003;
constexpr unsigned kNumWithinAnyBudget = 3;
constexpr unsigned kMostTries = 3;
constexpr uint64_t kTurnsInALevel = 8;
constexpr uint64_t kLongestStretchNs = 60'000'000'000;

} // namespace

void CloseUpSchedule::restart() {
  turns_ = level_ns_ = num_done_ = stall_ = 0;
  next_turn_ = kFirstTurn;
  shortest_ns_ = UINT64_MAX;
  is_due_ = false;
}

// Whether the shortest of the latest turns is over 25% longer than it was after
// the last close-up. The shortest is used because a stall does not change it.
bool CloseUpSchedule::hasSlowedDown(uint64_t ns) {
  shortest_ns_ = std::min(shortest_ns_, ns);
  if (turns_ % kTurnsInALevel != 0) {
    return false;
  }
  const uint64_t level_ns = std::exchange(shortest_ns_, UINT64_MAX);
  level_ns_ = level_ns_ != 0 ? level_ns_ : level_ns;
  return 4 * level_ns > 5 * level_ns_;
}

bool CloseUpSchedule::expectsAStall(uint64_t ns) {
  if (2 * ns > 3 * std::max(latest_ns_[0], latest_ns_[1]) && turns_ > 2) {
    const uint64_t period = turns_ - std::exchange(stall_, turns_);
    is_regular_ = std::exchange(stall_period_, period) == period;
  }
  latest_ns_ = {latest_ns_[1], ns};
  const bool is_next = follows_stalls && is_regular_ && stalls_left_ != 0 &&
      turns_ + 1 == stall_ + stall_period_;
  stalls_left_ -= is_next ? 1 : 0;
  return is_next;
}

void CloseUpSchedule::noteTurn(uint64_t ns, uint64_t now_ns, bool is_rank) {
  ++turns_;
  const bool is_scheduled = turns_ == next_turn_;
  next_turn_ *= is_scheduled ? kGrowth : 1;
  const bool is_slower = hasSlowedDown(ns);
  is_due_ |= expectsAStall(ns) && when != RecscopeCloseUps::Never;
  if (when == RecscopeCloseUps::Never || !(is_scheduled || is_slower)) {
    return;
  }
  const bool is_affordable = static_cast<double>(cost_ns_ + latest_cost_ns_) <=
      kBudget * static_cast<double>(now_ns - std::min(start_ns_, now_ns));
  if (is_affordable ||
      (is_scheduled && (is_rank || num_done_ < kNumWithinAnyBudget))) {
    is_due_ = true;
    tries_ = 0;
    level_ns_ = 0;
  }
}

uint64_t CloseUpSchedule::stretchDue(uint64_t now_ns) {
  const uint64_t age_ns = now_ns - std::min(start_ns_, now_ns);
  if (when != RecscopeCloseUps::Scheduled || num_done_ != 0 || is_due_ ||
      age_ns < next_stretch_ns_) {
    return 0;
  }
  next_stretch_ns_ = 2 * age_ns;
  return std::min(age_ns / 4, kLongestStretchNs);
}

void CloseUpSchedule::noteCloseUp(uint64_t cost_ns, bool is_done) {
  cost_ns_ += latest_cost_ns_ = cost_ns;
  num_done_ += is_done ? 1 : 0;
  is_due_ = !is_done && ++tries_ < kMostTries;
}

} // namespace recscope::observers
