#pragma once

#include <filesystem>
#include <map>

#include "recording/contents.h"

namespace recscope::recording {

/// A directory of recording files, merged.
class Run {
 public:
  /// A path of the run. Node 0 is the root, and a parent precedes its children.
  struct Node {
    uint32_t parent = 0;
    std::string name;
    bool is_operator = false;
    Totals totals; // backward_ns includes the children's, except at the root.
  };

  struct Process {
    Contents contents; // `finished` includes the kept events.
    std::vector<uint32_t> nodes; // By PathId.

    const std::string& nameOf(const Event& event) const {
      return event.name.empty() ? contents.paths[event.path].name : event.name;
    }

    int64_t unixNs(uint64_t ns) const {
      return static_cast<int64_t>(ns + contents.header.identity.epoch_ns);
    }
  };

  struct Row {
    uint32_t node;
    uint64_t count;
    uint64_t total_ns;
    uint64_t self_ns;
    // Each is missing where it was not measured.
    std::optional<uint64_t> min_ns, max_ns, p50_ns, p90_ns, p99_ns, backward_ns;
  };

  static constexpr std::string_view kUnattributed = "(unattributed)";

  /// Reads a directory or one file. Throws std::filesystem::filesystem_error if
  /// there is nothing to read, and FormatError if no file can be read.
  explicit Run(const std::filesystem::path& path);

  const std::vector<Node>& nodes() const {
    return nodes_;
  }

  const std::vector<Process>& processes() const {
    return processes_;
  }

  /// One line for each file that was left out, and one if runs are mixed.
  const std::vector<std::string>& problems() const {
    return problems_;
  }

  /// Outermost first. The root's is {kUnattributed}.
  std::vector<std::string_view> pathOf(uint32_t node) const;

  /// Each path after its parent, then the root if it has backward time.
  std::vector<Row> stats() const;

  /// Those above zero.
  std::map<std::string_view, uint64_t> losses() const;

 private:
  void read(const std::filesystem::path& file);
  void mergePaths();
  void checkForMixedRuns(const std::filesystem::path& directory);

  std::vector<Node> nodes_;
  std::vector<Process> processes_;
  std::vector<std::string> problems_;
};

} // namespace recscope::recording
