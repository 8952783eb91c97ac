#pragma once

#include <map>
#include <set>

#include "recording/read/contents.h"

namespace recscope::recording {

/// The paths of many files as one tree, with their statistics added together.
class Tree {
 public:
  /// Node 0 is the root, and a parent precedes its children.
  struct Node {
    uint32_t parent = 0;
    std::string name;
    bool is_operator = false;
    Totals totals; // What is charged leaves out the children's.
    /// The GPU work charged to it, by name and by whether it is backward.
    std::map<std::pair<std::string, bool>, Totals> kernels;
  };

  struct Row {
    uint32_t node;
    std::array<Figure, kColumns.size()> figures;

    /// The figure of the column `name`, if that is a number and was measured.
    std::optional<uint64_t> number(std::string_view name) const;
  };

  static constexpr std::string_view kUnattributed = "(unattributed)";

  /// Returns the node of each path. A kernel's is that of its scope.
  std::vector<uint32_t> add(const std::vector<Path>& paths);

  /// Once all are added: if any file folded a family, its first members join it
  /// everywhere. Returns the new number of each node.
  std::vector<uint32_t> foldFamilies();

  /// Call it last. `nodes` has the node of each of that file's paths.
  void addMemory(const PathMemory& memory, std::span<const uint32_t> nodes);

  /// Says that memory was tracked, so that a path with none shows 0.
  void noteMemory();

  const std::vector<Node>& nodes() const {
    return nodes_;
  }

  /// Outermost first. The root's is {kUnattributed}.
  std::vector<std::string_view> pathOf(uint32_t node) const;

  /// Each path after its parent, then the root if anything is charged to it.
  std::vector<Row> stats() const;

 private:
  uint32_t child(uint32_t parent, const std::string& name, bool is_operator);

  std::vector<Node> nodes_{1};
  std::map<std::pair<uint32_t, std::string>, uint32_t> children_;
  std::set<std::string> folded_;
};

} // namespace recscope::recording
