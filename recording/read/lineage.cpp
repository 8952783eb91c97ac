#include "recording/read/lineage.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <vector>

namespace recscope::recording {
namespace {

struct Node {
  Lineage* process;
  const Node* parent = nullptr; // Its nearest ancestor that is recorded.
  int32_t given_rank = 0; // The rank that its environment gave it.

  /// Whether torchrun started it, and not another process of the job.
  bool isStartedByAgent() const {
    const uint64_t launch = process->origin.launch;
    return launch != 0 && process->role != Role::LoaderWorker &&
        (parent == nullptr || parent->process->origin.launch != launch);
  }
};

// Returns the processes oldest first, so each comes after its parent.
std::vector<Node> treeOf(std::span<Lineage* const> all) {
  std::vector<Node> nodes;
  for (Lineage* each : all) {
    nodes.push_back({.process = each, .given_rank = each->identity.rank});
  }
  std::ranges::stable_sort(nodes, {}, [](const Node& node) {
    return node.process->identity.start_ns + node.process->identity.epoch_ns;
  });
  std::map<std::tuple<uint64_t, uint64_t, uint32_t>, const Node*> latest;
  for (Node& node : nodes) {
    const Identity& identity = node.process->identity;
    const Origin& origin = node.process->origin;
    for (const uint32_t pid : std::views::reverse(origin.ancestors)) {
      const auto found = latest.find({identity.run, origin.machine, pid});
      node.parent =
          pid != 0 && found != latest.end() ? found->second : node.parent;
    }
    latest[{identity.run, origin.machine, identity.pid}] = &node;
  }
  return nodes;
}

// A main process whose children are ranks is only a launcher, even if Slurm or
// Kubernetes gave it a rank. A worker takes the rank of its parent.
void resolveRanks(std::vector<Node>& nodes) {
  std::set<uint64_t> runs_with_ranks;
  for (const Node& node : nodes) {
    const Lineage& each = *node.process;
    if (each.identity.is_child != 0 && each.role == Role::Rank) {
      runs_with_ranks.insert(each.identity.run);
    }
  }
  for (const Node& node : nodes) {
    Lineage& each = *node.process;
    Membership place{each.identity.rank, each.identity.world_size};
    if (each.role == Role::Main &&
        runs_with_ranks.contains(each.identity.run)) {
      place = {.rank = -1, .world_size = 0};
    } else if (each.membership.world_size != 0) {
      place = each.membership;
    } else if (
        node.parent != nullptr && node.parent->given_rank == node.given_rank) {
      const Identity& inherited = node.parent->process->identity;
      place = {inherited.rank, inherited.world_size};
    }
    each.identity.rank = place.rank;
    each.identity.world_size = place.world_size;
  }
}

// The ranks that torchrun started together.
class Generation {
 public:
  /// Whether `node` begins the next generation. torchrun's count of restarts is
  /// not enough to tell: it misses those that a change of members caused, and
  /// differs between hosts. So a rank that appears again begins one too.
  bool isFollowedBy(const Node& node) const {
    const Lineage& next = *node.process;
    const auto same_host = by_host_.find(next.identity.host);
    if (same_host != by_host_.end() &&
        same_host->second->attempt != next.attempt) {
      return true;
    }
    const auto same_rank = by_rank_.find(node.given_rank);
    if (same_rank == by_rank_.end()) {
      return !by_rank_.empty() &&
          members[0]->identity.world_size != next.identity.world_size;
    }
    // A program that starts torchrun anew, as a sweep does, restarts nothing.
    const Lineage& before = *same_rank->second;
    return before.identity.run != next.identity.run ||
        before.origin.ancestors[0] == next.origin.ancestors[0];
  }

  void add(const Node& node) {
    members.push_back(node.process);
    by_host_[node.process->identity.host] = node.process;
    by_rank_[node.given_rank] = node.process;
  }

  std::vector<Lineage*> members;

 private:
  std::map<decltype(Identity::host), const Lineage*> by_host_;
  std::map<int32_t, const Lineage*> by_rank_;
};

// Numbers the attempts between two requeues, from `first` on. Returns the
// number that follows them.
uint32_t resolveAttempts(
    const std::vector<const Node*>& nodes,
    uint32_t first) {
  std::map<uint64_t, std::vector<Generation>> by_launch;
  for (const Node* node : nodes) {
    if (node->isStartedByAgent()) {
      auto& generations = by_launch[node->process->origin.launch];
      if (generations.empty() || generations.back().isFollowedBy(*node)) {
        generations.emplace_back();
      }
      generations.back().add(*node);
    }
  }
  for (const auto& generations : by_launch | std::views::values) {
    uint32_t attempt = first;
    for (const Generation& generation : generations) {
      for (const Lineage* member : generation.members) {
        attempt = std::max(attempt, member->attempt);
      }
      for (Lineage* member : generation.members) {
        member->attempt = attempt;
      }
      ++attempt;
    }
  }
  uint32_t next = first;
  for (const Node* node : nodes) {
    Lineage& each = *node->process;
    if (!node->isStartedByAgent()) {
      const bool inherits = node->parent != nullptr && each.origin.launch != 0;
      each.attempt = inherits ? node->parent->process->attempt
                              : std::max(each.attempt, first);
    }
    next = std::max(next, each.attempt + 1);
  }
  return next;
}

} // namespace

void resolveLineages(std::span<Lineage* const> all) {
  std::vector<Node> nodes = treeOf(all);
  resolveRanks(nodes);
  // After a requeue, torchrun counts from 0 again.
  std::map<uint32_t, std::vector<const Node*>> by_requeues;
  for (const Node& node : nodes) {
    by_requeues[node.process->origin.requeues].push_back(&node);
  }
  uint32_t first = 0;
  for (const auto& same : by_requeues | std::views::values) {
    first = resolveAttempts(same, first);
  }
}

} // namespace recscope::recording
