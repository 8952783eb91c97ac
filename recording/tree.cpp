#include "recording/tree.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "recording/histogram.h"
#include "recording/names.h"

namespace recscope::recording {
namespace {

// The smallest duration that `percent` of them do not exceed.
std::optional<uint64_t> percentile(const Totals& totals, uint64_t percent) {
  uint64_t counted = 0;
  for (const uint64_t number : totals.buckets | std::views::values) {
    counted += number;
  }
  if (counted < totals.count) {
    return std::nullopt;
  }
  const uint64_t rank = ((counted * percent) + 99) / 100;
  uint64_t below = 0;
  for (const auto& [bucket, number] : totals.buckets) {
    below += number;
    if (below >= rank) {
      return std::clamp(middleOf(bucket), totals.min_ns, totals.max_ns);
    }
  }
  return std::nullopt;
}

// Time that is spent elsewhere, and charged to the scope that caused it.
struct Charged {
  uint64_t backward_ns = 0;
  uint64_t gpu_ns = 0;
  uint64_t gpu_backward_ns = 0;
};

std::vector<Charged> chargesOf(const std::vector<Tree::Node>& nodes) {
  std::vector<Charged> charges(nodes.size());
  for (size_t i = nodes.size(); i-- != 0;) {
    Charged& charged = charges[i];
    charged.backward_ns += nodes[i].totals.backward_ns;
    for (const auto& [kernel, totals] : nodes[i].kernels) {
      (kernel.second ? charged.gpu_backward_ns : charged.gpu_ns) +=
          totals.total_ns;
    }
    if (nodes[i].parent != 0) {
      Charged& parent = charges[nodes[i].parent];
      parent.backward_ns += charged.backward_ns;
      parent.gpu_ns += charged.gpu_ns;
      parent.gpu_backward_ns += charged.gpu_backward_ns;
    }
  }
  return charges;
}

Tree::Row rowOf(uint32_t node, const Totals& totals, const Charged& charged) {
  const auto measured = [](uint64_t ns) {
    return ns != 0 ? std::optional(ns) : std::nullopt;
  };
  Tree::Row row{
      .node = node,
      .count = totals.count,
      .total_ns = totals.total_ns,
      .self_ns = totals.self_ns,
      .backward_ns = measured(charged.backward_ns),
      .gpu_ns = measured(charged.gpu_ns),
      .gpu_backward_ns = measured(charged.gpu_backward_ns)};
  if (totals.count != 0) {
    row.min_ns = totals.min_ns;
    row.max_ns = totals.max_ns;
    row.p50_ns = percentile(totals, 50);
    row.p90_ns = percentile(totals, 90);
    row.p99_ns = percentile(totals, 99);
  }
  return row;
}

} // namespace

uint32_t
Tree::child(uint32_t parent, const std::string& name, bool is_operator) {
  const auto [entry, is_new] =
      children_.try_emplace({parent, name}, nodes_.size());
  if (is_new) {
    nodes_.push_back(
        {.parent = parent, .name = name, .is_operator = is_operator});
  }
  return entry->second;
}

std::vector<uint32_t> Tree::add(const std::vector<Path>& paths) {
  std::vector<uint32_t> numbers = {0};
  nodes_[0].totals.backward_ns += paths[0].totals.backward_ns;
  for (const Path& path : std::span(paths).subspan(1)) {
    uint32_t node = numbers[path.parent];
    if (isKernel(path.kind)) {
      nodes_[node]
          .kernels[{path.name, path.kind == PathKind::BackwardKernel}]
          .add(path.totals);
    } else {
      node = child(node, path.name, path.kind == PathKind::Operator);
      nodes_[node].totals.add(path.totals);
    }
    if (path.kind == PathKind::Family) {
      folded_.insert(path.name);
    }
    numbers.push_back(node);
  }
  return numbers;
}

std::vector<uint32_t> Tree::foldFamilies() {
  const std::vector<Node> unfolded = std::exchange(nodes_, {});
  nodes_ = {unfolded[0]};
  children_.clear();
  std::vector<uint32_t> numbers = {0};
  for (const Node& old : std::span(unfolded).subspan(1)) {
    const auto family = old.is_operator ? std::nullopt : familyOf(old.name);
    numbers.push_back(child(
        numbers[old.parent],
        family && folded_.contains(*family) ? *family : old.name,
        old.is_operator));
    Node& node = nodes_[numbers.back()];
    node.totals.add(old.totals);
    for (const auto& [kernel, totals] : old.kernels) {
      node.kernels[kernel].add(totals);
    }
  }
  return numbers;
}

std::vector<std::string_view> Tree::pathOf(uint32_t node) const {
  if (node == 0) {
    return {kUnattributed};
  }
  std::vector<std::string_view> names;
  for (; node != 0; node = nodes_[node].parent) {
    names.push_back(nodes_[node].name);
  }
  std::ranges::reverse(names);
  return names;
}

std::vector<Tree::Row> Tree::stats() const {
  std::vector<std::vector<uint32_t>> children(nodes_.size());
  for (auto node = static_cast<uint32_t>(nodes_.size() - 1); node != 0;
       --node) {
    children[nodes_[node].parent].push_back(node);
  }
  const auto charges = chargesOf(nodes_);
  std::vector<Row> rows;
  for (auto pending = children[0]; !pending.empty();) {
    const uint32_t node = pending.back();
    pending.pop_back();
    rows.push_back(rowOf(node, nodes_[node].totals, charges[node]));
    pending.insert(pending.end(), children[node].begin(), children[node].end());
  }
  const Row root = rowOf(0, nodes_[0].totals, charges[0]);
  if (root.backward_ns || root.gpu_ns || root.gpu_backward_ns) {
    rows.push_back(root);
  }
  return rows;
}

} // namespace recscope::recording
