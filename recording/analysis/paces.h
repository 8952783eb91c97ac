// Compares ranks round by round, where a round is usually a step. All ranks
// wait for the slowest, so their rounds last equally long, and the rank that
// holds up the others is the one that works longest. This needs no common
// clock, and holds however the waits are passed on through subgroups or the
// stages of a pipeline.
#pragma once

#include "recording/read/run.h"

namespace recscope::recording {

class RankComparison {
 public:
  enum class Basis : uint8_t {
    None,
    Steps,
    Collectives, // From one launch in the largest group to the next.
    Whole, // One round, for ranks that only send and receive.
  };

  /// One step or collective, or a window of older steps.
  struct Round {
    uint64_t first = 0;
    uint64_t count = 1;
    double wall_ns = 0; // The median of the ranks' durations.
    double typical_ns = 0; // The median of the time for which a rank worked.
    double most_ns = 0; // The longest that any rank worked.
    double least_wait_ns = 0;
  };

  /// One rank's sums over the rounds.
  struct RankTotals {
    size_t process = 0;
    double wall_ns = 0;
    double wait_ns = 0;
    double excess_ns = 0; // By how much it worked longer than was typical.
    double largest_excess_ns = 0;
    uint64_t count = 0; // How many steps or collectives it has times for.
    PhaseTimes phases{};
  };

  /// `run` must outlive this object.
  RankComparison(const Run& run, OnProblem on_problem);

  Basis basis = Basis::None;
  std::vector<Round> rounds; // Without the warm-up.
  std::vector<RankTotals> ranks;

  // These take indices into `ranks`.

  /// Returns how much shorter each round would have been, had the `late` ranks
  /// worked for the typical time.
  std::vector<double> saving(const std::vector<size_t>& late) const;

  /// Returns by phase how much longer `late` took than `peer`, in the rounds in
  /// which its work was nearer to the longest than to the typical.
  std::vector<double> excessByPhase(size_t late, size_t peer) const;

  /// Returns a heat map with `columns` characters for each rank, each for an
  /// equal number of rounds. A digit is the rank's excess in twentieths of
  /// those rounds' time, and at most 9. A space means that it has no times for
  /// them.
  std::string heat(size_t columns) const;

 private:
  using Times = std::vector<std::optional<PhaseTimes>>; // By round.

  void chooseSteps(const std::vector<size_t>& processes);
  void chooseCollectives(const std::vector<size_t>& processes);
  Times timesOf(const Process& process) const;
  Times stepTimesOf(const Process& process) const;
  Times launchTimesOf(const Process& process) const;
  void add(size_t process);
  void compare();

  float workOf(size_t rank, size_t round) const {
    return work_[(rank * rounds.size()) + round];
  }

  const Run& run_;
  OnProblem on_problem_;
  uint64_t group_ = 0;
  // These are indexed by rank and then round. The work is negative where a rank
  // has no times for a round.
  std::vector<float> work_;
  std::vector<float> wall_;
};

} // namespace recscope::recording
