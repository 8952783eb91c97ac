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
    Totals totals; // Its Sum::Charged figures leave out the children's.
    /// The GPU work charged to it, by name and by whether it is backward.
    std::map<std::pair<std::string, bool>, Totals> kernels;

    void add(const Node& other);
  };

  /// A node's figures as they are shown: those that are Sum::Charged include
  /// the children's.
  struct Row {
    uint32_t node;
    std::array<Figure, kColumns.size()> figures;

    /// The figure of the column `name`, if that is a number and was measured.
    std::optional<uint64_t> number(std::string_view name) const;
  };

  /// Several nodes added together, such as the repeated layers of a model.
  struct Group {
    Node sum;
    Row row;
  };

  static constexpr std::string_view kUnattributed = "(unattributed)";

  /// Adds one file's paths, and returns the node of each. A kernel gets the
  /// node of its scope.
  std::vector<uint32_t> add(const std::vector<Path>& paths);

  /// Call it once all files are added. A writer that meets too many names such
  /// as "item 1" and "item 2" records the later ones as one family. This merges
  /// the earlier ones, of every file, into that family too. Returns the new
  /// number of each node.
  std::vector<uint32_t> foldFamilies();

  /// Call it after foldFamilies. `nodes` has the node of each path of the file
  /// that `memory` is from.
  void addMemory(const PathMemory& memory, std::span<const uint32_t> nodes);

  /// Says that memory was tracked, so that a path with none shows 0.
  void noteMemory();

  const std::vector<Node>& nodes() const {
    return nodes_;
  }

  /// Returns the names from the outermost scope down to `node`. The root's path
  /// is {kUnattributed}.
  std::vector<std::string_view> pathOf(uint32_t node) const;

  /// Returns each path after its parent, then the root if anything is charged
  /// to it.
  std::vector<Row> stats() const;

  /// Adds up each list of nodes. The groups are numbered on from the last node.
  /// Throws std::out_of_range for a node that does not exist.
  std::vector<Group> addUp(std::span<const std::vector<uint32_t>> lists) const;

 private:
  uint32_t child(uint32_t parent, const std::string& name, bool is_operator);

  std::vector<Node> nodes_{1};
  std::map<std::pair<uint32_t, std::string>, uint32_t> children_;
  std::set<std::string> folded_;
};

} // namespace recscope::recording
