// Decides which kind of event ends a step.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_set>

#include "observers/steps/usage.h"

namespace recscope::observers {

/// The kinds of event that can end a step, the best first. One source leads at
/// a time: its events end the steps, and the events of the others lie inside
/// those steps.
enum class StepSource : uint8_t {
  Hand, // A call from a trainer, or recscope.step().
  // The scope that the user has named as the step. It is then the only source.
  Scope,
  Optimizer, // The end of a round of optimizer steps. See Rounds.
  Backward, // A backward pass that accumulates gradients.
  Gradient, // A backward pass that returns its gradients.
  Batch, // A request to a loader, after a module has used the last batch.
  Model, // A round of calls of outermost modules that have parameters.
  Module, // The same for those that have none.
  Load, // A request to a loader, with no module call since the last one.
  None,
};

/// Whether `source` ends training steps. The steps of the other sources serve
/// requests, so the job may be idle between them.
constexpr bool isTraining(StepSource source) {
  return source <= StepSource::Backward;
}

/// An event that ends a step if its source leads, either now or later.
struct StepEnding {
  StepSource source;
  // The first stretch after the event, in the thread's PhaseLog.
  uint64_t stretch;
  uint64_t ns;
  uint64_t identity = 0; // Identifies the optimizer or the model.
  // The thread's CPU time. It is set only if the thread may have idled.
  std::optional<uint64_t> cpu_ns;
  // The heartbeat's figures at the time of the event. They are set only for an
  // ending that must wait to become a step.
  uint64_t rss_bytes = 0;
  std::optional<Usage> usage;
};

/// Groups the steps of several optimizers, or the calls of several models, into
/// rounds, each of which is one step. The first round is known to be over only
/// when a member comes again. That shows which member is the last, and later
/// rounds end as soon as that member has come.
class Rounds {
 public:
  struct Place {
    bool begins_a_round;
    bool ends_a_round;
  };

  /// Adds one optimizer's step or model's call, and returns its place in the
  /// round. `identity` is 0 if unknown.
  Place add(uint64_t identity);

  /// False if `identity` is known to come in the middle of a round.
  bool mayEndWith(uint64_t identity) const {
    return last_of_round_.value_or(identity) == identity ||
        !last_members_.contains(identity);
  }

 private:
  // A job may have an optimizer for each parameter, or make a new one for each
  // step, so the size of a round is limited.
  static constexpr size_t kMaxMembers = 4096;

  std::unordered_set<uint64_t> members_;
  std::unordered_set<uint64_t> last_members_; // The previous round's members.
  uint64_t latest_ = 0;
  std::optional<uint64_t> last_of_round_;
};

/// Tracks which source leads. A poor source does not take the lead at once,
/// since a better one may yet come: a batch is not a step if an optimizer
/// follows it. So the poor source's endings wait, and become steps if no better
/// source comes.
class StepLeader {
 public:
  StepSource source() const {
    return source_;
  }

  /// When the leader last ended a step, or else when the first step began.
  uint64_t latestNs() const {
    return latest_ns_;
  }

  void start(uint64_t now_ns) {
    since_ns_ = latest_ns_ = now_ns;
  }

  /// Leaves `ns`, for which the process was suspended, out of the time for
  /// which the leader has been silent.
  void skip(uint64_t ns) {
    skipped_ns_ += ns;
  }

  /// Notes that the job has shown that events of `source` will come.
  void expect(StepSource source);

  /// Whether nothing better than `source` leads or is expected.
  bool isBest(StepSource source) const {
    return source <= expected_ && source <= source_;
  }

  /// Whether an event of `source` takes the lead without any wait.
  bool yieldsAtOnceTo(StepSource source) const;

  /// Whether the leader has been silent for long enough that `source` takes the
  /// lead. `is_over` says that the job has ended, so nothing better can come.
  bool yieldsTo(StepSource source, uint64_t now_ns, bool is_over) const;

  void passTo(StepSource source);

  /// Like passTo, but `source` continues the leader's steps, so what is known
  /// of their timing is kept.
  void handOverTo(StepSource source) {
    source_ = source;
  }

  void noteEnding(uint64_t ns);

 private:
  StepSource source_ = StepSource::None;
  StepSource expected_ = StepSource::Model;
  uint64_t since_ns_ = 0;
  uint64_t latest_ns_ = 0;
  uint64_t skipped_ns_ = 0; // The time skipped since latest_ns_.
  uint64_t longest_silence_ns_ = 0;
};

} // namespace recscope::observers
