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

bool isIn(const Frame& frame, std::string_view part) {
  return frame.file.find(part) != std::string::npos;
}

template <typename Item>
std::vector<Item> largest(std::vector<Item> items) {
  std::ranges::sort(items, std::greater(), &Item::ns);
  items.resize(std::min(items.size(), kMaxResults));
  return items;
}

// What every training loop does between its passes.
bool isRoutine(const Frame& frame) {
  return frame.is_library &&
      (isIn(frame, "/torch/optim/") || isIn(frame, "/torch/amp/") ||
       isIn(frame, "/clip_grad.py") || frame.function == "zero_grad");
}

// The time of a cell that a change to the model's computing would not touch.
uint64_t spareOf(const SampleCell& cell, const Frame& leaf, bool operators) {
  const uint64_t outside_operators =
      totalOf(cell) - timeOf(cell, Activity::Operator);
  switch (cell.key.phase) {
    case Phase::Other:
      return operators ? totalOf(cell) : outside_operators;
    case Phase::Forward:
    case Phase::Backward:
    case Phase::Optimizer:
      return isIn(leaf, "/torch/") || isIn(leaf, "/torchinductor_")
          ? 0
          : outside_operators;
    default:
      return 0;
  }
}

// The samples at and below a frame.
struct Subtree {
  uint64_t total_ns = 0;
  uint64_t spare_ns = 0;
  uint64_t waiting_ns = 0;
  FrameId heaviest = 0; // Of its children, by spare time.
  uint64_t most_ns = 0; // Of the one cell with the most spare time,
  SampleKey most{}; // which is this.

  void add(const Subtree& other) {
    total_ns += other.total_ns;
    spare_ns += other.spare_ns;
    waiting_ns += other.waiting_ns;
    if (other.most_ns > most_ns) {
      most_ns = other.most_ns;
      most = other.most;
    }
  }
};

std::vector<Subtree> subtrees(const StepContents& steps, bool operators) {
  const std::vector<Frame>& frames = steps.frames;
  std::vector<bool> is_routine(frames.size());
  for (size_t id = 1; id < frames.size(); ++id) {
    is_routine[id] = frames[id].is_library &&
        (is_routine[frames[id].parent] || isRoutine(frames[id]));
  }
  for (const FrameId id : eventLoop(steps)) {
    is_routine[id] = true;
  }
  std::vector<Subtree> trees(frames.size());
  for (const SampleCell& cell : steps.samples) {
    const FrameId id = cell.key.frame;
    if (cell.key.stratum == Stratum::Usual && cell.key.phase != Phase::Gc) {
      const uint64_t spare_ns =
          is_routine[id] ? 0 : spareOf(cell, frames[id], operators);
      trees[id].add(
          {.total_ns = totalOf(cell),
           .spare_ns = spare_ns,
           .waiting_ns = std::min(timeOf(cell, Activity::Waiting), spare_ns),
           .most_ns = spare_ns,
           .most = cell.key});
    }
  }
  for (auto id = static_cast<FrameId>(frames.size() - 1); id != 0; --id) {
    Subtree& parent = trees[frames[id].parent];
    if (parent.heaviest == 0 ||
        trees[id].spare_ns > trees[parent.heaviest].spare_ns) {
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
  for (const auto& [index, is_slow, times] : weights) {
    const Window& window = steps.windows.at(index);
    const Profile& profile = is_slow ? window.slow : window.usual;
    for (const ScopeTime& scope : profile.scopes) {
      if (scope.ns != 0) {
        sum.scopes[{scope.path, scope.is_backward != 0}] +=
            times * static_cast<double>(scope.ns);
      }
    }
    for (const LineTime& line : profile.lines) {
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
    const bool is_loop = frame.is_library &&
        (isIn(frame, "/asyncio/") ||
         (isIn(frame, "/selectors.py") && loop.contains(frame.parent)));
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
    if (cell.key.stratum != Stratum::NoStep) {
      total_ns += totalOf(cell);
      inside_ns += is_inside[cell.key.frame] ? totalOf(cell) : 0;
    }
  }
  // A step that starts a loop of its own waits at the line that does so.
  return inside_ns >= total_ns - (total_ns / 20) ? loop : std::set<FrameId>();
}

std::vector<Loading> loading(const StepContents& steps) {
  const std::vector<Frame>& frames = steps.frames;
  std::vector<bool> is_fetch(frames.size());
  std::vector<FrameId> own(frames.size()); // The user's, inside the fetch.
  for (FrameId id = 1; id < frames.size(); ++id) {
    const Frame& frame = frames[id];
    is_fetch[id] = is_fetch[frame.parent] || isIn(frame, "/_utils/fetch.py");
    own[id] = is_fetch[id] && !frame.is_library ? id : own[frame.parent];
  }
  std::map<std::pair<FrameId, Phase>, uint64_t> sums;
  for (const SampleCell& cell : steps.samples) {
    const auto [frame, path, phase, stratum] = cell.key;
    if (frame != 0 && phase != Phase::Gc &&
        (is_fetch[frame] || phase == Phase::Data ||
         phase == Phase::EvaluationData)) {
      sums[{own[frame] != 0 ? own[frame] : frame, phase}] += totalOf(cell);
    }
  }
  std::vector<Loading> all;
  all.reserve(sums.size());
  for (const auto& [key, ns] : sums) {
    all.push_back({key.first, key.second, is_fetch[key.first], ns});
  }
  return largest(std::move(all));
}

std::vector<Spot> spots(const StepContents& steps, bool counts_operators) {
  const std::vector<Subtree> trees = subtrees(steps, counts_operators);
  std::vector<Spot> found;
  std::vector<bool> is_covered(trees.size());
  for (FrameId id = 1; id < trees.size(); ++id) {
    const Subtree& tree = trees[id];
    const bool is_inside = is_covered[steps.frames[id].parent];
    const bool is_spot = tree.spare_ns != 0 &&
        tree.spare_ns >= tree.total_ns - (tree.total_ns / 20);
    is_covered[id] = is_inside || is_spot;
    if (is_spot && !is_inside) {
      FrameId line = id;
      while (trees[line].heaviest != 0 &&
             2 * trees[trees[line].heaviest].spare_ns > tree.spare_ns) {
        line = trees[line].heaviest;
      }
      const SampleKey& key = trees[line].most;
      found.push_back(
          {id, line, key.phase, key.path, tree.spare_ns, tree.waiting_ns});
    }
  }
  return largest(std::move(found));
}

} // namespace recscope::recording
