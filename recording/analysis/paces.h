// Compares ranks round by round. All wait for the slowest, so their rounds last
// equally long, and the one that is waited for is the one that works longest.
// That needs no common clock, and holds however the waits are passed on through
// subgroups or the stages of a pipeline.
#pragma once

#include "recording/read/run.h"

namespace recscope::recording {

class Paces {
 public:
  enum class Basis : uint8_t {
    None,
    Steps,
    Collectives, // From one launch in the largest group to the next.
    Whole, // One round, for ranks that only send and receive.
  };

  /// One step or collective, or a window of older steps. Times are in ns.
  struct Round {
    uint64_t first = 0;
    uint64_t count = 1;
    double wall = 0; // The median rank's.
    double typical = 0; // The median of the time for which a rank worked.
    double most = 0;
    double least_wait = 0;
  };

  struct Rank {
    size_t process = 0;
    double wall = 0;
    double wait = 0;
    double excess = 0; // Of its work over the typical, where it has one.
    double largest_excess = 0;
    uint64_t count = 0; // Of the steps or collectives that it has times for.
    PhaseTimes phases{};
  };

  /// `run` must outlive it.
  Paces(const Run& run, OnProblem on_problem);

  Basis basis = Basis::None;
  std::vector<Round> rounds; // Without the warm-up.
  std::vector<Rank> ranks;

  // These take indices into `ranks`.

  /// What each round would have saved, had these been typical.
  std::vector<double> saving(const std::vector<size_t>& late) const;

  /// By phase, how much longer than `peer` it took in the rounds that it led.
  std::vector<double> excessByPhase(size_t late, size_t peer) const;

  /// For each rank, a digit for each of `columns` equal runs of rounds: its
  /// excess, in twentieths of their time and at most 9. A space has no times.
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
  // By rank and then round. Negative where a rank has no time.
  std::vector<float> work_;
  std::vector<float> wall_;
};

} // namespace recscope::recording
