#include "recording/analysis/samples.h"

#include <numeric>

namespace recscope::recording {
namespace {

constexpr size_t kMaxResults = 64;

uint64_t totalOf(const SampleCell& cell) {
  return std::accumulate(cell.ns.begin(), cell.ns.end(), uint64_t{0});
}

uint64_t timeOf(const SampleCell& cell, Activity activity) {
  return cell.ns[static_cast<size_t>(activity)];
}

bool isInSteps(const SampleCell& cell) {
  return cell.key.stage == Stage::Steps || cell.key.stage == Stage::WarmUp;
}

bool isIn(const Frame& frame, std::string_view library) {
  return frame.module.starts_with(library);
}

template <typename Item>
std::vector<Item> largest(std::vector<Item> items) {
  std::ranges::sort(items, std::greater(), &Item::ns);
  items.resize(std::min(items.size(), kMaxResults));
  return items;
}

// Whether the frame does what every training loop does between its passes,
// which is never overhead.
bool isRoutine(const Frame& frame) {
  return isIn(frame, "torch/optim/") || isIn(frame, "torch/amp/") ||
      isIn(frame, "torch/nn/utils/clip_grad.py") ||
      (frame.owner == Owner::Library && frame.function == "zero_grad");
}

bool operatorIsOverhead(const Frame& leaf, Operators operators) {
  return operators == Operators::All ||
      (operators == Operators::OfLibraries && leaf.owner == Owner::Library &&
       !leaf.module.ends_with("functional.py") &&
       !isIn(leaf, "torch/_tensor.py"));
}

// Returns the part of a cell's time that is overhead: time that making the
// model's own computing faster would not shorten.
uint64_t overheadOf(
    const SampleCell& cell,
    Phase phase,
    const Frame& leaf,
    Operators operators) {
  const uint64_t outside_operators =
      totalOf(cell) - timeOf(cell, Activity::Operator);
  switch (phase) {
    case Phase::Other:
      return operatorIsOverhead(leaf, operators) ? totalOf(cell)
                                                 : outside_operators;
    case Phase::Forward:
    case Phase::Backward:
    case Phase::Optimizer:
      return isIn(leaf, "torch/") || leaf.owner == Owner::Generated
          ? 0
          : outside_operators;
    default:
      return 0;
  }
}

// The samples at and below a frame.
struct Subtree {
  uint64_t total_ns = 0;
  uint64_t overhead_ns = 0;
  uint64_t waiting_ns = 0;
  FrameId heaviest = 0; // The child with the most overhead.
  // The one cell with the most overhead, and that overhead.
  uint64_t largest_ns = 0;
  SampleKey largest{};

  void add(const Subtree& other) {
    total_ns += other.total_ns;
    overhead_ns += other.overhead_ns;
    waiting_ns += other.waiting_ns;
    if (other.largest_ns > largest_ns) {
      largest_ns = other.largest_ns;
      largest = other.largest;
    }
  }
};

std::vector<Subtree>
subtrees(const StepContents& steps, Stage stage, Operators operators) {
  const std::vector<Frame>& frames = steps.frames;
  std::vector<bool> is_routine(frames.size());
  // A `forward` that is called directly is the model's, though it has no phase.
  std::vector<bool> is_forward(frames.size());
  for (size_t id = 1; id < frames.size(); ++id) {
    const Frame& frame = frames[id];
    is_routine[id] = frame.owner != Owner::User &&
        (is_routine[frame.parent] || isRoutine(frame));
    is_forward[id] = is_forward[frame.parent] || frame.function == "forward";
  }
  for (const FrameId id : eventLoop(steps)) {
    is_routine[id] = true;
  }
  std::vector<Subtree> trees(frames.size());
  for (const SampleCell& cell : steps.samples) {
    const FrameId id = cell.key.frame;
    const Phase phase = cell.key.phase;
    if (cell.key.stage == stage && !cell.key.is_idle && phase != Phase::Gc) {
      const uint64_t overhead_ns = is_routine[id]
          ? 0
          : overheadOf(
                cell,
                phase == Phase::Other && is_forward[id] ? Phase::Forward
                                                        : phase,
                frames[id],
                operators);
      trees[id].add(
          {.total_ns = totalOf(cell),
           .overhead_ns = overhead_ns,
           .waiting_ns = std::min(timeOf(cell, Activity::Waiting), overhead_ns),
           .largest_ns = overhead_ns,
           .largest = cell.key});
    }
  }
  for (auto id = static_cast<FrameId>(frames.size() - 1); id != 0; --id) {
    Subtree& parent = trees[frames[id].parent];
    if (parent.heaviest == 0 ||
        trees[id].overhead_ns > trees[parent.heaviest].overhead_ns) {
      parent.heaviest = id;
    }
    parent.add(trees[id]);
  }
  return trees;
}

} // namespace

Breakdown breakDown(
    const StepContents& steps,
    std::span<const Weight> weights) {
  Breakdown sum;
  for (const auto& [window, place, times] : weights) {
    const StepGroup& group = steps.windows.at(window).places.at(place);
    for (const ScopeTime& scope : group.scopes) {
      if (scope.ns != 0) {
        sum.scopes[{scope.path, scope.is_backward != 0}] +=
            times * static_cast<double>(scope.ns);
      }
    }
    for (const LineTime& line : group.lines) {
      if (line.ns != 0 && line.frame != 0) {
        auto& total = sum.lines[{line.frame, static_cast<Phase>(line.phase)}];
        total.ns += times * static_cast<double>(line.ns);
        total.native_ns += times * static_cast<double>(line.native_ns);
      }
    }
  }
  return sum;
}

std::set<FrameId> eventLoop(const StepContents& steps) {
  const std::vector<Frame>& frames = steps.frames;
  std::set<FrameId> loop;
  std::vector<bool> is_inside(frames.size());
  for (FrameId id = 1; id < frames.size(); ++id) {
    const Frame& frame = frames[id];
    const bool is_loop = isIn(frame, "asyncio/") ||
        (isIn(frame, "selectors.py") && loop.contains(frame.parent));
    is_inside[id] = is_loop || is_inside[frame.parent];
    if (!is_loop) {
      continue;
    }
    loop.insert(id);
    for (FrameId caller = frame.parent; caller != 0 && !is_inside[caller];
         caller = frames[caller].parent) {
      loop.insert(caller);
    }
  }
  uint64_t total_ns = 0;
  uint64_t inside_ns = 0;
  for (const SampleCell& cell : steps.samples) {
    if (isInSteps(cell)) {
      total_ns += totalOf(cell);
      inside_ns += is_inside[cell.key.frame] ? totalOf(cell) : 0;
    }
  }
  // The loop counts only if 95% of the steps' samples are inside it. A step
  // that starts a loop of its own is waiting at the line that starts it.
  return inside_ns >= total_ns - (total_ns / 20) ? loop : std::set<FrameId>();
}

std::vector<SampledLine> sampledLines(const StepContents& steps) {
  // What a stack does below the innermost frame of the user's code, which is
  // `own`.
  struct Below {
    FrameId own = 0;
    bool is_import = false;
    bool is_joining = false;
  };
  std::vector<Below> below(steps.frames.size());
  for (FrameId id = 1; id < below.size(); ++id) {
    const Frame& frame = steps.frames[id];
    Below& state = below[id] =
        frame.owner == Owner::User ? Below{id} : below[frame.parent];
    state.is_import |= isIn(frame, "<frozen importlib");
    state.is_joining |= isIn(frame, "torch/distributed/distributed_c10d.py");
  }
  // A line at which the thread idles between steps also counts as idle when the
  // thread waits there before the first step or after the last.
  std::set<FrameId> idling;
  for (const SampleCell& cell : steps.samples) {
    if (cell.key.is_idle && cell.key.stage == Stage::BetweenSteps) {
      idling.insert(cell.key.frame);
    }
  }
  std::map<std::tuple<FrameId, Stage, Phase, bool, bool>, SampledLine> sums;
  for (const SampleCell& cell : steps.samples) {
    const auto [own, is_import, is_joining] = below[cell.key.frame];
    const SampledLine line{
        .frame = own != 0 ? own : cell.key.frame,
        .stage = cell.key.stage,
        .phase = is_joining && cell.key.phase == Phase::Other
            ? Phase::Communication
            : cell.key.phase,
        .is_idle = cell.key.is_idle ||
            (!isInSteps(cell) && cell.key.stage != Stage::DeviceIdle &&
             idling.contains(cell.key.frame) &&
             2 * timeOf(cell, Activity::Waiting) > totalOf(cell)),
        .is_import = is_import};
    if (totalOf(cell) != 0) {
      SampledLine& sum =
          sums.try_emplace(
                  {line.frame, line.stage, line.phase, line.is_idle, is_import},
                  line)
              .first->second;
      sum.ns += totalOf(cell);
      sum.operator_ns += timeOf(cell, Activity::Operator);
    }
  }
  std::vector<SampledLine> lines;
  lines.reserve(sums.size());
  for (const auto& [key, line] : sums) {
    lines.push_back(line);
  }
  std::ranges::stable_sort(lines, std::greater(), &SampledLine::ns);
  return lines;
}

std::vector<Loading> loading(const StepContents& steps) {
  const std::vector<Frame>& frames = steps.frames;
  std::vector<bool> is_fetch(frames.size());
  std::vector<FrameId> own(
      frames.size()); // The user's innermost frame in a fetch.
  for (FrameId id = 1; id < frames.size(); ++id) {
    const Frame& frame = frames[id];
    is_fetch[id] = is_fetch[frame.parent] ||
        isIn(frame, "torch/utils/data/_utils/fetch.py");
    own[id] =
        is_fetch[id] && frame.owner == Owner::User ? id : own[frame.parent];
  }
  std::map<std::pair<FrameId, Phase>, Loading> sums;
  for (const SampleCell& cell : steps.samples) {
    const FrameId frame = cell.key.frame;
    const Phase phase = cell.key.phase;
    if (frame != 0 && phase != Phase::Gc &&
        cell.key.stage != Stage::DeviceIdle &&
        (is_fetch[frame] || phase == Phase::Data ||
         phase == Phase::EvaluationData)) {
      const FrameId line = own[frame] != 0 ? own[frame] : frame;
      Loading& sum =
          sums.try_emplace({line, phase}, Loading{line, phase, is_fetch[line]})
              .first->second;
      sum.ns += totalOf(cell);
      sum.waiting_ns += timeOf(cell, Activity::Waiting);
    }
  }
  std::vector<Loading> all;
  all.reserve(sums.size());
  for (const auto& [key, sum] : sums) {
    all.push_back(sum);
  }
  return largest(std::move(all));
}

std::vector<Spot>
spots(const StepContents& steps, Stage stage, Operators operators) {
  const std::vector<Subtree> trees = subtrees(steps, stage, operators);
  std::vector<Spot> found;
  std::vector<bool> is_covered(trees.size());
  for (FrameId id = 1; id < trees.size(); ++id) {
    const Subtree& tree = trees[id];
    const bool is_inside = is_covered[steps.frames[id].parent];
    const bool is_spot = tree.overhead_ns != 0 &&
        tree.overhead_ns >= tree.total_ns - (tree.total_ns / 20);
    is_covered[id] = is_inside || is_spot;
    if (is_spot && !is_inside) {
      FrameId line = id;
      while (trees[line].heaviest != 0 &&
             2 * trees[trees[line].heaviest].overhead_ns > tree.overhead_ns) {
        line = trees[line].heaviest;
      }
      const SampleKey& key = trees[line].largest;
      found.push_back(
          {id, line, key.phase, key.path, tree.overhead_ns, tree.waiting_ns});
    }
  }
  return largest(std::move(found));
}

} // namespace recscope::recording
