// Which event ends a step.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_set>

#include "observers/steps/usage.h"

namespace recscope::observers {

/// What can end a step, the best first. One source leads at a time, and the
/// events of the others lie inside its steps.
enum class Source : uint8_t {
  Hand, // A trainer, or recscope.step().
  Scope, // The one that the user has named. It is then the only source.
  Optimizer, // A round of the optimizers.
  Backward, // A pass that accumulates gradients.
  Gradient, // A pass that returns them.
  Batch, // Asking a loader for more, once the last batch was used.
  Model, // A round of calls of outermost modules that have parameters.
  Module, // The same for those that have none.
  Load, // Asking a loader for more, with no call in between.
  None,
};

/// The steps of the other sources serve requests, and may be idle in between.
constexpr bool isTraining(Source source) {
  return source <= Source::Backward;
}

/// A moment at which a step ends, if its source leads or comes to.
struct Ending {
  Source source;
  uint64_t stretch; // The first one after it, in the thread's PhaseLog.
  uint64_t ns;
  uint64_t identity = 0; // Of the optimizer or the model.
  std::optional<uint64_t> cpu_ns; // The thread's, where it may have idled.
  // The heartbeat's figures at that moment, if it becomes a step only later.
  uint64_t rss_bytes = 0;
  std::optional<Usage> usage;
};

/// Joins the steps of several optimizers, or the calls of several models. A
/// round shows to be over when one of them comes again. After that it is known
/// which is the last, and a round ends as soon as that one has come.
class Rounds {
 public:
  struct Place {
    bool begins_a_round;
    bool ends_a_round;
  };

  /// `identity` is 0 if unknown.
  Place add(uint64_t identity);

  /// False if that one is known to come in the middle of a round.
  bool mayEndWith(uint64_t identity) const {
    return last_of_round_.value_or(identity) == identity ||
        !last_members_.contains(identity);
  }

 private:
  // A job may have one for each parameter, or make a new one for each step.
  static constexpr size_t kMaxMembers = 4096;

  std::unordered_set<uint64_t> members_;
  std::unordered_set<uint64_t> last_members_; // Of the round before.
  uint64_t latest_ = 0;
  std::optional<uint64_t> last_of_round_;
};

/// The source that leads. A worse one does not lead at once, since a better one
/// may yet come: a batch is no step if an optimizer follows it. So its endings
/// wait, and become steps if the better one stays away.
class Lead {
 public:
  Source source() const {
    return source_;
  }

  /// When it last ended a step, or when the first step began.
  uint64_t latestNs() const {
    return latest_ns_;
  }

  void start(uint64_t now_ns) {
    since_ns_ = latest_ns_ = now_ns;
  }

  /// That time is no silence.
  void skip(uint64_t ns) {
    skipped_ns_ += ns;
  }

  /// The job has shown that this source is to come.
  void expect(Source source);

  /// Whether nothing better than `source` leads or is expected.
  bool isBest(Source source) const {
    return source <= expected_ && source <= source_;
  }

  /// Whether an event of `source` takes the lead as it comes.
  bool yieldsAtOnceTo(Source source) const;

  /// Whether the leader has been silent for long enough that `source` leads.
  /// `is_over` if the job has ended, so that nothing better can come.
  bool yieldsTo(Source source, uint64_t now_ns, bool is_over) const;

  void passTo(Source source);

  /// The same for a source that goes on with the leader's steps.
  void handOverTo(Source source) {
    source_ = source;
  }

  void noteEnding(uint64_t ns);

 private:
  Source source_ = Source::None;
  Source expected_ = Source::Model;
  uint64_t since_ns_ = 0;
  uint64_t latest_ns_ = 0;
  uint64_t skipped_ns_ = 0; // Since then.
  uint64_t longest_silence_ns_ = 0;
};

} // namespace recscope::observers
