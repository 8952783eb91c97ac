#include "recording/write/step_groups.h"

#include <cmath>

#include "recording/format/names.h"
#include "recording/format/sampling.h"

namespace recscope::recording {
namespace {

// A line with fewer samples in a step cannot tell that step from another.
constexpr double kLeastTellingSamples = 4.5;

uint64_t keyOf(const ScopeTime& scope) {
  return (uint64_t{scope.path} << 32U) | scope.is_backward;
}

uint64_t keyOf(const LineTime& line) {
  return (uint64_t{line.frame} << 32U) | line.phase;
}

void addTo(ScopeTime& sum, const ScopeTime& more) {
  sum.ns += more.ns;
}

void addTo(LineTime& sum, const LineTime& more) {
  sum.ns += more.ns;
  sum.native_ns += more.native_ns;
}

template <typename Entry, size_t Size>
void keepLargest(
    std::array<Entry, Size>& kept,
    std::type_identity_t<std::span<const Entry>> more) {
  if (more.empty()) {
    return;
  }
  std::vector<Entry> all(kept.begin(), std::ranges::find(kept, 0U, &Entry::ns));
  all.insert(all.end(), more.begin(), more.end());
  std::ranges::sort(all, {}, [](const Entry& each) { return keyOf(each); });
  size_t size = 0;
  for (const Entry& each : all) {
    if (size != 0 && keyOf(all[size - 1]) == keyOf(each)) {
      addTo(all[size - 1], each);
    } else {
      all[size++] = each;
    }
  }
  all.resize(size);
  const auto largest = all.begin() + std::min(size, Size);
  std::ranges::nth_element(all, largest, std::greater(), &Entry::ns);
  std::ranges::sort(all.begin(), largest, std::greater(), &Entry::ns);
  std::copy(all.begin(), largest, kept.begin());
}

template <typename Entry, size_t Size>
std::span<const Entry> inUse(const std::array<Entry, Size>& entries) {
  return {entries.begin(), std::ranges::find(entries, 0U, &Entry::ns)};
}

void mergeGroups(StepGroup& sum, const StepGroup& more) {
  if (more.figures.phases.sum() > sum.figures.phases.sum()) {
    sum.kind = more.kind;
  }
  sum.steps += more.steps;
  sum.figures.merge(more.figures, more.last_step > sum.last_step);
  sum.first_step = std::min(sum.first_step, more.first_step);
  sum.last_step = std::max(sum.last_step, more.last_step);
  if (more.slowest_ns > sum.slowest_ns) {
    sum.slowest_step = more.slowest_step;
    sum.slowest_ns = more.slowest_ns;
    sum.slowest_args_bytes = more.slowest_args_bytes;
    sum.slowest_args = more.slowest_args;
  }
  keepLargest(sum.scopes, inUse(more.scopes));
  keepLargest(sum.lines, inUse(more.lines));
}

// The mean step of a group.
struct MeanStep {
  MeanStep() = default;

  explicit MeanStep(const StepGroup& of)
      : group(&of), steps(static_cast<double>(of.steps)) {
    const uint64_t timed = of.figures[Series::DeviceSteps];
    const PhaseTimes& times =
        timed != 0 ? of.figures.device_phases : of.figures.phases;
    const double share = 1 / (timed != 0 ? static_cast<double>(timed) : steps);
    for (size_t i = 0; i < phases.size(); ++i) {
      phases[i] = static_cast<double>(times.ns[i]) * share;
      total += phases[i];
      work += isWork(static_cast<Phase>(i)) ? phases[i] : 0;
    }
  }

  static bool isWork(Phase phase) {
    return phase <= Phase::Optimizer || phase == Phase::Other;
  }

  // How much more time this step spends on its own largest line than `other`
  // does.
  double leadOver(const MeanStep& other) const {
    const LineTime& line = group->lines[0];
    const double ns = static_cast<double>(line.ns) / steps;
    const auto pause_ns = static_cast<double>(std::max(
        group->figures[Series::SamplePauseNs], kShortestSamplePauseNs));
    if (ns < kLeastTellingSamples * pause_ns ||
        !isWork(static_cast<Phase>(line.phase))) {
      return 0;
    }
    const auto others = inUse(other.group->lines);
    const auto same = std::ranges::find(
        others, keyOf(line), [](const LineTime& each) { return keyOf(each); });
    const uint64_t other_ns = same == others.end() ? 0 : same->ns;
    return std::max(ns - (static_cast<double>(other_ns) / other.steps), 0.0);
  }

  const StepGroup* group = nullptr;
  double steps = 0;
  double total = 0;
  // The total without evaluating, saving, waiting for ranks and the like.
  double work = 0;
  std::array<double, kPhaseNames.size()> phases{};
};

struct Difference {
  Difference(const MeanStep& one, const MeanStep& other) {
    const bool is_one_kind = one.group->kind == other.group->kind;
    double in_work = std::max(one.leadOver(other), other.leadOver(one));
    double elsewhere = 0;
    for (size_t i = 0; i < one.phases.size(); ++i) {
      (MeanStep::isWork(static_cast<Phase>(i)) ? in_work : elsewhere) +=
          std::abs(one.phases[i] - other.phases[i]);
    }
    ns = is_one_kind ? in_work + elsewhere : 2 * (one.total + other.total);
    // A long evaluation must not hide a difference in the work beside it.
    is_slight = is_one_kind && 4 * in_work <= std::max(one.work, other.work) &&
        4 * elsewhere <= std::max(one.total, other.total);
    loss = ns * ns * one.steps * other.steps / (one.steps + other.steps);
  }

  double ns;
  bool is_slight;
  // The cost of merging the two groups, as Ward's clustering measures it.
  double loss;
};

} // namespace

StepGroup groupOf(const Step& step, uint64_t index) {
  StepGroup group{
      .kind = step.kind,
      .steps = 1,
      .first_step = index,
      .last_step = index,
      .figures = step.figures,
      .slowest_step = index,
      .slowest_ns = step.figures.durationNs()};
  auto& args = group.slowest_args;
  group.slowest_args_bytes =
      cutAtCharacter(step.args, args.size()).copy(args.data(), args.size());
  keepLargest(group.scopes, step.scopes);
  keepLargest(group.lines, step.lines);
  return group;
}

void addToWindow(Window& window, const StepGroup& group) {
  const size_t count = window.num_groups;
  std::array<MeanStep, kMaxGroupsInWindow + 1> means;
  means[count] = MeanStep(group);
  StepGroup* nearest = nullptr;
  double least = INFINITY;
  for (size_t i = 0; i < count; ++i) {
    means[i] = MeanStep(window.places[i]);
    if (const Difference difference(means[i], means[count]);
        difference.is_slight && difference.ns < least) {
      least = difference.ns;
      nearest = &window.places[i];
    }
  }
  if (nearest != nullptr) {
    mergeGroups(*nearest, group);
    return;
  }
  if (count < kMaxGroupsInWindow) {
    window.places[window.num_groups++] = group;
    return;
  }
  std::pair<size_t, size_t> pair{0, count};
  for (size_t second = 1; second <= count; ++second) {
    for (size_t first = 0; first < second; ++first) {
      if (const double loss = Difference(means[first], means[second]).loss;
          loss < least) {
        least = loss;
        pair = {first, second};
      }
    }
  }
  mergeGroups(window.places[pair.first], *means[pair.second].group);
  if (pair.second != count) {
    window.places[pair.second] = group;
  }
}

} // namespace recscope::recording
