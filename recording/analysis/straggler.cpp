#include "recording/analysis/straggler.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "recording/format/names.h"

namespace recscope::recording {
namespace {

// A wait is worth naming beyond these shares of the others' time in
// collectives, and of the straggler's time in scopes.
constexpr double kMinShareOfCollectives = 0.25;
constexpr double kMinShareOfScopes = 0.05;
constexpr double kMaxMismatch = 4;

// Process groups label their work "gloo:all_reduce". With NCCL that label
// covers only the launch, and the wait is in the kernel.
bool isCollective(const Path& path) {
  const std::string_view name = path.name;
  return isKernel(path.kind)
      ? isCollectiveKernel(name)
      : name.starts_with("gloo:") || name.starts_with("mpi:");
}

// A damaged file can make a figure of any size.
uint64_t toNs(double ns) {
  return static_cast<uint64_t>(std::clamp(ns, 0.0, 0x1p63));
}

struct Rank {
  int32_t number = 0;
  uint64_t collectives = 0;
  double collective_ns = 0;
  // Without the longest of each kind, which is apt to be the wait at start-up.
  double steady_ns = 0;
  double labelled_ns = 0;
  double wall_ns = 0;
  bool sends_messages = false;
  // Forward time of node n at 2n, and backward at 2n + 1. No child's is in it.
  std::map<uint32_t, double> own_ns;

  void add(const Process& process) {
    const auto& paths = process.contents.paths;
    wall_ns += static_cast<double>(
        process.contents.last_ns - process.contents.first_ns);
    for (size_t i = 1; i < paths.size(); ++i) {
      const Totals& totals = paths[i].totals;
      const auto total_ns = static_cast<double>(totals.total_ns);
      if (isCollective(paths[i])) {
        sends_messages |= isMessage(paths[i].name);
        collectives += totals.count;
        collective_ns += total_ns;
        steady_ns += total_ns - static_cast<double>(totals.max_ns);
        continue;
      }
      if (paths[i].parent == kRootPath) {
        labelled_ns += total_ns;
      }
      const uint32_t forward = 2 * process.nodes[i];
      own_ns[forward + (paths[i].kind == PathKind::BackwardKernel ? 1 : 0)] +=
          static_cast<double>(totals.self_ns);
      own_ns[forward + 1] += static_cast<double>(totals.backward_ns);
    }
  }

  void scaleTo(double count) {
    const double factor = count / static_cast<double>(collectives);
    collective_ns *= factor;
    steady_ns *= factor;
    labelled_ns *= factor;
    for (double& ns : own_ns | std::views::values) {
      ns *= factor;
    }
  }
};

std::vector<Rank> ranksOf(const Run& run) {
  std::vector<Rank> ranks;
  for (const Process& process : run.processes()) {
    const int32_t number = process.identity().rank;
    if (number < 0 || process.isWorker()) {
      continue;
    }
    if (ranks.empty() || ranks.back().number != number) {
      ranks.push_back({.number = number});
    }
    ranks.back().add(process);
  }
  std::erase_if(ranks, [](const Rank& rank) { return rank.collectives == 0; });
  return ranks;
}

template <typename Figure>
double
medianBut(const std::vector<Rank>& ranks, const Rank* but, Figure figure) {
  std::vector<double> values;
  for (const Rank& rank : ranks) {
    if (&rank != but) {
      values.push_back(static_cast<double>(std::invoke(figure, rank)));
    }
  }
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::optional<Straggler> judgeBy(
    const std::vector<Rank>& ranks,
    double Rank::* wait) {
  const Rank& last = *std::ranges::min_element(ranks, {}, wait);
  const double others_ns = medianBut(ranks, &last, wait);
  const double waited_ns = others_ns - last.*wait;
  if (waited_ns <= kMinShareOfCollectives * others_ns ||
      waited_ns <= kMinShareOfScopes * last.labelled_ns) {
    return std::nullopt;
  }
  Straggler straggler{.rank = last.number};
  // The loss that best matches the wait, within a factor of four. A far larger
  // one, such as a save at the end, kept nobody waiting.
  double least_mismatch = std::log(kMaxMismatch);
  for (const auto& [key, own_ns] : last.own_ns) {
    if (own_ns <= waited_ns / kMaxMismatch) {
      continue;
    }
    const double lost_ns =
        own_ns - medianBut(ranks, &last, [key = key](const Rank& rank) {
          const auto found = rank.own_ns.find(key);
          return found == rank.own_ns.end() ? 0 : found->second;
        });
    const double mismatch =
        std::abs(std::log(std::max(lost_ns, 1.0) / waited_ns));
    if (mismatch < least_mismatch) {
      least_mismatch = mismatch;
      straggler.node = key / 2;
      straggler.is_backward = key % 2 == 1;
      straggler.lost_ns = toNs(lost_ns);
    }
  }
  // Collectives that are open at once each hold the same wait.
  const uint64_t most_ns =
      straggler.node != 0 ? straggler.lost_ns : toNs(last.wall_ns);
  straggler.waited_ns = std::min(toNs(waited_ns), most_ns);
  return straggler;
}

} // namespace

std::map<int32_t, uint64_t> collectiveTimes(const Run& run) {
  std::map<int32_t, uint64_t> times;
  for (const Rank& rank : ranksOf(run)) {
    times[rank.number] = toNs(rank.collective_ns);
  }
  return times;
}

std::optional<Straggler> findStraggler(const Run& run) {
  std::vector<Rank> ranks = ranksOf(run);
  // The stages of a pipeline wait for different things.
  if (ranks.size() < 2 || std::ranges::any_of(ranks, &Rank::sends_messages)) {
    return std::nullopt;
  }
  // A rank whose file was copied early has waited less for that reason alone.
  const double usual = medianBut(ranks, nullptr, &Rank::collectives);
  for (Rank& rank : ranks) {
    rank.scaleTo(usual);
  }
  if (const auto steady = judgeBy(ranks, &Rank::steady_ns)) {
    return steady;
  }
  // One long wait counts if a scope accounts for it, as none does at start-up.
  const auto once = judgeBy(ranks, &Rank::collective_ns);
  return once && once->node != 0 ? once : std::nullopt;
}

} // namespace recscope::recording
