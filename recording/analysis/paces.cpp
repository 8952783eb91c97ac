#include "recording/analysis/paces.h"

#include <cmath>
#include <ranges>

namespace recscope::recording {
namespace {

constexpr size_t kLeastRounds = 5;
// Another rank's ring of recent steps may begin a few steps later, so windows
// are used as the rounds for this many steps into the ring.
constexpr uint64_t kRingSlack = 64;

// A job may save and evaluate on one rank alone, and compiling has its own
// finding. So those are neither work nor waiting.
double workIn(const PhaseTimes& times) {
  using enum Phase;
  double ns = 0;
  for (const Phase phase : {Data, Forward, Backward, Optimizer, Gc, Other}) {
    ns += static_cast<double>(times[phase]);
  }
  return ns;
}

// Returns the lower median, which stays typical even if half of the ranks are
// late.
double medianOf(std::vector<float>& values) {
  const auto middle = values.begin() + ((std::ssize(values) - 1) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

PhaseTimes split(uint64_t ns, uint64_t waited_ns) {
  PhaseTimes times{};
  times[Phase::Communication] = std::min(waited_ns, ns);
  times[Phase::Other] = ns - times[Phase::Communication];
  return times;
}

// The host does not wait for a device's collectives, so the host's times do not
// show who waits.
bool usesDevice(const Process& process) {
  return process.contents.pulse.uses_device != 0;
}

std::optional<PhaseTimes> timesIn(const Window& window, bool on_device) {
  const Figures figures = window.figures();
  PhaseTimes times = on_device ? figures.device_phases : figures.phases;
  const uint64_t timed =
      on_device ? figures[Series::DeviceSteps] : window.steps();
  if (timed == 0) {
    return std::nullopt;
  }
  for (uint64_t& ns : times.ns) {
    ns = ns / timed * window.steps();
  }
  return times;
}

} // namespace

RankComparison::RankComparison(const Run& run, OnProblem on_problem)
    : run_(run), on_problem_(std::move(on_problem)) {
  std::vector<size_t> members;
  std::set<int32_t> seen;
  for (size_t i = 0; i < run.processes().size(); ++i) {
    const Process& process = run.processes()[i];
    if (process.role == Role::Rank && !process.contents.groups.empty() &&
        seen.insert(process.identity().rank).second) {
      members.push_back(i);
    }
  }
  if (members.size() < 2) {
    return;
  }
  chooseSteps(members);
  if (basis == Basis::None && !usesDevice(run.processes()[members[0]])) {
    chooseCollectives(members);
  }
  if (basis != Basis::None) {
    work_.reserve(members.size() * rounds.size());
    wall_.reserve(work_.capacity());
    std::ranges::for_each(members, [this](size_t each) { add(each); });
    compare();
  }
}

void RankComparison::chooseSteps(const std::vector<size_t>& processes) {
  std::vector<size_t> stepping;
  std::ranges::copy_if(processes, std::back_inserter(stepping), [&](size_t i) {
    return run_.processes()[i].contents.has_steps;
  });
  if (stepping.size() < 2) {
    return;
  }
  // One rank's file may be older than the others. So this reads two ranks, and
  // takes the rounds from the one that has got further.
  const auto read = [&](size_t i) {
    return run_.processes()[i].fetch(&readStepTimes, on_problem_);
  };
  const StepContents steps = std::ranges::max(
      {read(stepping.front()), read(stepping.back())},
      {},
      [](const auto& each) {
        return each.recent.empty() ? 0 : each.recent.back().number;
      });
  uint64_t next = kWarmUpSteps;
  for (const Window& window : steps.windows) {
    if (window.first_step >= next &&
        window.first_step < steps.recent[0].number + kRingSlack) {
      rounds.push_back({window.first_step, window.steps()});
      next = window.first_step + window.steps();
    }
  }
  for (const StepRecord& step : steps.recent) {
    if (step.number > next) {
      rounds.push_back({step.number - 1});
      next = step.number;
    }
  }
  if (rounds.size() >= kLeastRounds) {
    basis = Basis::Steps;
  } else {
    rounds.clear();
  }
}

void RankComparison::chooseCollectives(const std::vector<size_t>& processes) {
  const Process& first = run_.processes()[processes[0]];
  const auto& groups = first.contents.groups;
  const auto key = [](const GroupRecord& each) {
    const bool is_enough = each.collectives > kWarmUpSteps + kLeastRounds &&
        each.collectives >= each.messages;
    return std::tuple(is_enough, each.size, each.collectives);
  };
  const GroupRecord& group = *std::ranges::max_element(groups, {}, key);
  group_ = group.id;
  for (const Launch& launch : first.fetch(&readLaunches, on_problem_)) {
    const uint64_t next =
        rounds.empty() ? kWarmUpSteps : rounds.back().first + 1;
    if (launch.group == group_ && launch.number > next) {
      rounds.push_back({launch.number - 1});
    }
  }
  basis = Basis::Collectives;
  if (!std::get<0>(key(group)) || group.size < processes.size() ||
      rounds.size() < kLeastRounds) {
    basis = Basis::Whole;
    rounds = {{}};
  }
}

RankComparison::Times RankComparison::stepTimesOf(
    const Process& process) const {
  const bool on_device = usesDevice(process);
  const StepContents steps = process.fetch(&readStepTimes, on_problem_);
  Times times(rounds.size());
  std::vector<uint64_t> counts(rounds.size());
  const auto put = [&](uint64_t first, uint64_t count, const PhaseTimes& more) {
    const auto after =
        std::ranges::upper_bound(rounds, first, {}, &Round::first);
    const auto i = static_cast<size_t>(after - rounds.begin()) - 1;
    if (after != rounds.begin() && first == rounds[i].first + counts[i] &&
        counts[i] + count <= rounds[i].count) {
      PhaseTimes sum = times[i].value_or(PhaseTimes{});
      sum.add(more);
      times[i] = sum;
      counts[i] += count;
    }
  };
  for (const Window& window : steps.windows) {
    if (const auto each = timesIn(window, on_device)) {
      put(window.first_step, window.steps(), *each);
    }
  }
  uint64_t end_ns = UINT64_MAX;
  for (const StepRecord& step : steps.recent) {
    PhaseTimes each =
        on_device ? step.figures.device_phases : step.figures.phases;
    // If a scope is the step, a rank can be late in the gap between two steps.
    if (!on_device && step.start_ns > end_ns) {
      each[Phase::Other] += step.start_ns - end_ns;
    }
    end_ns = step.start_ns + step.figures.phases.sum();
    if (!on_device || step.figures[Series::DeviceSteps] != 0) {
      put(step.number - 1, 1, each);
    }
  }
  for (size_t i = 0; i < times.size(); ++i) {
    times[i] = counts[i] == rounds[i].count ? times[i] : std::nullopt;
  }
  return times;
}

RankComparison::Times RankComparison::launchTimesOf(
    const Process& process) const {
  Times times(rounds.size());
  Launch before{};
  for (const Launch& launch : process.fetch(&readLaunches, on_problem_)) {
    if (launch.group != group_) {
      continue;
    }
    const auto round =
        std::ranges::lower_bound(rounds, before.number, {}, &Round::first);
    if (launch.number == before.number + 1 && round != rounds.end() &&
        round->first == before.number) {
      times[round - rounds.begin()] =
          split(launch.ns - before.ns, launch.waited_ns - before.waited_ns);
    }
    before = launch;
  }
  return times;
}

RankComparison::Times RankComparison::timesOf(const Process& process) const {
  if (basis == Basis::Whole) {
    const Waiting& waiting = process.contents.waiting;
    return {
        waiting.span_ns != 0
            ? std::optional(split(waiting.span_ns, waiting.waited_ns))
            : std::nullopt};
  }
  return basis == Basis::Steps ? stepTimesOf(process) : launchTimesOf(process);
}

void RankComparison::add(size_t process) {
  const Times times = timesOf(run_.processes()[process]);
  if (std::ranges::none_of(
          times, [](auto& each) { return each.has_value(); })) {
    return;
  }
  RankTotals& rank = ranks.emplace_back(RankTotals{.process = process});
  for (size_t i = 0; i < times.size(); ++i) {
    const PhaseTimes each = times[i].value_or(PhaseTimes{});
    work_.push_back(times[i] ? static_cast<float>(workIn(each)) : -1);
    wall_.push_back(static_cast<float>(each.sum()));
    if (times[i]) {
      const auto wait = static_cast<double>(each[Phase::Communication]);
      Round& round = rounds[i];
      // Until compare(), `wall_ns` counts the ranks that have the round.
      round.least_wait_ns =
          round.wall_ns++ == 0 ? wait : std::min(round.least_wait_ns, wait);
      rank.wall_ns += wall_.back();
      rank.wait_ns += wait;
      rank.count += round.count;
      rank.phases.add(each);
    }
  }
}

void RankComparison::compare() {
  std::vector<float> works;
  std::vector<float> walls;
  for (size_t i = 0; i < rounds.size(); ++i) {
    works.clear();
    walls.clear();
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      if (workOf(rank, i) >= 0) {
        works.push_back(workOf(rank, i));
        walls.push_back(wall_[(rank * rounds.size()) + i]);
      }
    }
    if (!works.empty()) {
      rounds[i].wall_ns = medianOf(walls);
      rounds[i].typical_ns = medianOf(works);
      rounds[i].most_ns = std::ranges::max(works);
    }
  }
  wall_ = {};
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (size_t i = 0; i < rounds.size(); ++i) {
      const double excess =
          std::max(workOf(rank, i) - rounds[i].typical_ns, 0.0);
      ranks[rank].excess_ns += excess;
      ranks[rank].largest_excess_ns =
          std::max(ranks[rank].largest_excess_ns, excess);
    }
  }
}

std::vector<double> RankComparison::saving(
    const std::vector<size_t>& late) const {
  std::vector<bool> is_late(ranks.size());
  for (const size_t rank : late) {
    is_late.at(rank) = true;
  }
  std::vector<double> saved;
  saved.reserve(rounds.size());
  for (const Round& round : rounds) {
    saved.push_back(round.most_ns - round.typical_ns);
  }
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (size_t i = 0; i < rounds.size() && !is_late[rank]; ++i) {
      saved[i] = std::min(saved[i], rounds[i].most_ns - workOf(rank, i));
    }
  }
  return saved;
}

std::vector<double> RankComparison::excessByPhase(size_t late, size_t peer)
    const {
  const Times own = timesOf(run_.processes()[ranks.at(late).process]);
  const Times other = timesOf(run_.processes()[ranks.at(peer).process]);
  std::vector<double> excess(kPhaseNames.size());
  for (size_t i = 0; i < rounds.size(); ++i) {
    const auto& [mine, theirs] = std::tie(own[i], other[i]);
    if (mine && theirs &&
        2.0 * workOf(late, i) > rounds[i].most_ns + rounds[i].typical_ns) {
      for (size_t phase = 0; phase < excess.size(); ++phase) {
        excess[phase] += static_cast<double>(mine->ns[phase]) -
            static_cast<double>(theirs->ns[phase]);
      }
    }
  }
  return excess;
}

std::string RankComparison::heat(size_t columns) const {
  constexpr double kLevelsInAll = 20;
  std::string digits;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (size_t column = 0; column < columns; ++column) {
      double excess = 0;
      double wall = 0;
      for (size_t i = column * rounds.size() / columns;
           i < (column + 1) * rounds.size() / columns;
           ++i) {
        if (workOf(rank, i) >= 0) {
          excess += std::max(workOf(rank, i) - rounds[i].typical_ns, 0.0);
          wall += rounds[i].wall_ns;
        }
      }
      digits += wall == 0
          ? ' '
          : static_cast<char>(
                '0' + std::lround(std::min(kLevelsInAll * excess / wall, 9.0)));
    }
  }
  return digits;
}

} // namespace recscope::recording
