#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>

#include "recording/tree.h"

namespace recscope::recording {

/// One file of a run.
struct Process {
  enum class State : uint8_t {
    Running, // Its last_ns is the present.
    Stopped,
    Gone, // It exited or was killed while recording, or the file is a copy.
  };

  std::filesystem::path file;
  Contents contents; // `finished` is sorted, and includes the kept events.
  State state = State::Gone;
  // A Run sets these two.
  bool is_worker = false;
  std::vector<uint32_t> nodes; // By PathId.

  const Identity& identity() const {
    return contents.header.identity;
  }

  std::string_view host() const {
    const auto& host = identity().host;
    return {host.begin(), std::ranges::find(host, '\0')};
  }
};

/// Throws FormatError.
Process readProcess(
    const std::filesystem::path& file,
    Detail detail,
    Period period = {});

struct RunOptions {
  Detail detail = Detail::Events;
  /// Leave out other ranks, and files that were begun earlier.
  std::optional<int32_t> rank;
  int64_t since_unix_ns = std::numeric_limits<int64_t>::min();
  std::function<void(size_t done, size_t files)> on_progress;
};

/// A directory of recording files, merged.
class Run {
 public:
  using Options = RunOptions;

  /// Reads a directory or one file. Throws std::filesystem::filesystem_error if
  /// there is nothing to read, and FormatError if no file can be read.
  explicit Run(const std::filesystem::path& path, const Options& options = {});

  Detail detail() const {
    return detail_;
  }

  const Tree& tree() const {
    return tree_;
  }

  /// By rank, each before its workers. Only the tree has their histograms.
  const std::vector<Process>& processes() const {
    return processes_;
  }

  /// One line for each file that was left out, and one if runs are mixed.
  const std::vector<std::string>& problems() const {
    return problems_;
  }

  /// Those above zero.
  std::map<std::string_view, uint64_t> losses() const;

 private:
  std::vector<std::filesystem::path> choose(
      const std::vector<std::filesystem::path>& files,
      const Options& options);
  void add(Process process);
  void checkForMixedRuns(const std::filesystem::path& directory);

  Detail detail_;
  Tree tree_;
  std::vector<Process> processes_;
  std::vector<std::string> problems_;
};

} // namespace recscope::recording
