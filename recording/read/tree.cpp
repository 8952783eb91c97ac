#include "recording/read/tree.h"

#include <algorithm>
#include <utility>

#include "recording/format/names.h"

namespace recscope::recording {
namespace {

// Returns each node's Sum::Charged figures with those of its descendants. The
// root's stay its own, because they are the unattributed time.
std::vector<Totals> chargesOf(const std::vector<Tree::Node>& nodes) {
  std::vector<Totals> charges(nodes.size());
  for (size_t i = nodes.size(); i-- != 0;) {
    for (const Column& column : kColumns) {
      if (column.sum != Sum::Charged) {
        continue;
      }
      const uint64_t charged = charges[i].*column.number +=
          nodes[i].totals.*column.number;
      if (nodes[i].parent != 0) {
        charges[nodes[i].parent].*column.number += charged;
      }
    }
  }
  return charges;
}

bool hasCharges(const Totals& totals) {
  return std::ranges::any_of(kColumns, [&](const Column& column) {
    return column.sum == Sum::Charged && totals.*column.number != 0;
  });
}

Tree::Row rowOf(uint32_t node, const Totals& own, const Totals& charges) {
  Tree::Row row{.node = node};
  std::ranges::transform(
      kColumns, row.figures.begin(), [&](const Column& column) {
        return figureOf(column, column.sum == Sum::Charged ? charges : own);
      });
  return row;
}

} // namespace

void Tree::Node::add(const Node& other) {
  totals.add(other.totals);
  for (const auto& [kernel, more] : other.kernels) {
    kernels[kernel].add(more);
  }
}

std::optional<uint64_t> Tree::Row::number(std::string_view name) const {
  const auto* column = std::ranges::find(kColumns, name, &Column::name);
  const auto* found =
      std::get_if<uint64_t>(&figures.at(column - kColumns.data()));
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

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
  nodes_[0].totals.add(paths[0].totals);
  for (const Path& path : std::span(paths).subspan(1)) {
    uint32_t node = numbers[path.parent];
    if (isKernel(path.kind)) {
      const bool is_backward = path.kind == PathKind::BackwardKernel;
      Totals& totals = nodes_[node].totals;
      (is_backward ? totals.gpu_backward_ns : totals.gpu_ns) +=
          path.totals.total_ns;
      nodes_[node].kernels[{path.name, is_backward}].add(path.totals);
    } else if (isKnown(path.kind)) {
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
    nodes_[numbers.back()].add(old);
  }
  return numbers;
}

void Tree::addMemory(
    const PathMemory& memory,
    std::span<const uint32_t> nodes) {
  nodes_[nodes[memory.path]].totals.add(
      {.allocated_bytes = memory.allocated_bytes,
       .live_bytes = memory.live_bytes,
       .peak_bytes = memory.peak_bytes});
}

void Tree::noteMemory() {
  for (Node& node : nodes_) {
    node.totals.has_memory = true;
  }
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
  if (hasCharges(charges[0]) || nodes_[0].totals.peak_bytes != 0) {
    rows.push_back(rowOf(0, nodes_[0].totals, charges[0]));
  }
  return rows;
}

std::vector<Tree::Group> Tree::addUp(
    std::span<const std::vector<uint32_t>> lists) const {
  const auto charges = chargesOf(nodes_);
  std::vector<Group> groups;
  for (const auto& members : lists) {
    Node sum;
    Totals charged;
    for (const uint32_t member : members) {
      sum.add(nodes_.at(member));
      charged.add(charges[member]);
    }
    const auto number = static_cast<uint32_t>(nodes_.size() + groups.size());
    Row row = rowOf(number, sum.totals, charged);
    groups.push_back({std::move(sum), std::move(row)});
  }
  return groups;
}

} // namespace recscope::recording
