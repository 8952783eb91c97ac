#pragma once

#include "recording/read/choice.h"
#include "recording/read/process.h"
#include "recording/read/tree.h"

namespace recscope::recording {

/// A directory of recording files, merged. It holds no finished events.
class Run {
 public:
  using Options = RunOptions;

  /// Reads a directory or one file. Throws std::filesystem::filesystem_error if
  /// there is nothing to read, and FormatError if no file can be read.
  explicit Run(const std::filesystem::path& path, const Options& options = {});

  const Tree& tree() const {
    return tree_;
  }

  /// Sorted by rank, each before its workers. Their histograms have been moved
  /// into the tree.
  const std::vector<Process>& processes() const {
    return processes_;
  }

  /// One line for each file that was left out, and one if runs are mixed.
  const std::vector<std::string>& problems() const {
    return problems_;
  }

  /// The attempts whose files were left out.
  const std::set<uint32_t>& otherAttempts() const {
    return other_attempts_;
  }

  /// The count for each cause of loss that occurred.
  std::map<std::string_view, uint64_t> losses() const;

 private:
  void read(const std::filesystem::path& path, const Options& options);
  Role roleOf(const Header& header) const;
  void add(Process process);
  void addMemory();
  void countUnrecorded();
  void checkForMixedRuns(const std::filesystem::path& directory);

  Tree tree_;
  std::vector<Process> processes_;
  std::vector<std::string> problems_;
  std::set<uint32_t> other_attempts_;
  uint64_t unrecorded_ = 0;
};

} // namespace recscope::recording
