#include "observers/steps/boundary.h"

#include <algorithm>

namespace recscope::observers {
namespace {

constexpr uint64_t kSecond = 1'000'000'000;
// How long a source waits before it takes the lead: briefly if it is the best
// so far, and longer if a better one leads or is expected.
constexpr uint64_t kPatienceNs = 2 * kSecond;
constexpr uint64_t kPatienceIfExpectedNs = 60 * kSecond;
// Whatever runs after the leader falls silent is taken for evaluation, until it
// has lasted longer than the leader's steps did, or longer than this.
constexpr uint64_t kLongestEvaluationNs = 600 * kSecond;

} // namespace

Rounds::Place Rounds::add(uint64_t identity) {
  identity = identity != 0 ? identity : last_of_round_.value_or(latest_);
  if (identity == last_of_round_ && members_.empty()) {
    latest_ = identity;
    return {.begins_a_round = true, .ends_a_round = true};
  }
  if (members_.contains(identity) || members_.size() == kMaxMembers) {
    last_of_round_ = latest_;
    members_.clear();
  }
  const Place place{members_.empty(), identity == last_of_round_};
  members_.insert(latest_ = identity);
  if (place.ends_a_round) {
    members_.swap(last_members_);
    members_.clear();
  }
  return place;
}

void StepLeader::expect(StepSource source) {
  expected_ = std::min(expected_, source);
}

bool StepLeader::yieldsAtOnceTo(StepSource source) const {
  return source < source_ &&
      (source <= StepSource::Optimizer ||
       (isTraining(source) && source <= expected_ &&
        source_ != StepSource::None));
}

bool StepLeader::yieldsTo(StepSource source, uint64_t now_ns, bool is_over)
    const {
  if (is_over && source_ == StepSource::None) {
    return true;
  }
  const bool is_best = is_over || isBest(source);
  // A first step may accumulate the gradients of many batches.
  const uint64_t patience_ns = source == StepSource::Backward
      ? kLongestEvaluationNs
      : kPatienceIfExpectedNs;
  return now_ns > latest_ns_ + skipped_ns_ +
      std::max(
                      {is_best ? kPatienceNs : patience_ns,
                       std::min(latest_ns_ - since_ns_, kLongestEvaluationNs),
                       2 * longest_silence_ns_});
}

void StepLeader::passTo(StepSource source) {
  source_ = source;
  since_ns_ = latest_ns_;
  longest_silence_ns_ = 0;
}

void StepLeader::noteEnding(uint64_t ns) {
  ns = std::max(ns, latest_ns_);
  longest_silence_ns_ = std::max(longest_silence_ns_, ns - latest_ns_);
  latest_ns_ = ns;
  skipped_ns_ = 0;
}

} // namespace recscope::observers
