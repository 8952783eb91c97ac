// Which files of a directory are read, and in which order.
#pragma once

#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <set>
#include <vector>

#include "recording/read/listing.h"

namespace recscope::recording {

struct RunOptions {
  /// If set, the files of other ranks are left out.
  std::optional<int32_t> rank;
  /// Files that were begun before this time are left out.
  int64_t since_unix_ns = std::numeric_limits<int64_t>::min();
  /// Which attempt to read of a job that was restarted. The default is the
  /// last.
  std::optional<uint32_t> attempt;
  std::function<void(size_t done, size_t files)> on_progress;
};

struct ChosenFiles {
  /// A file with its true rank and attempt, which lineage.h works out.
  struct File {
    Entry entry;
    Membership membership;
    uint32_t attempt;
  };

  /// Sorted by rank, then with workers last, then by the time of their start.
  std::vector<File> files;
  std::set<uint32_t> other_attempts;
  std::vector<std::string> problems;
};

/// `path` is one file, a directory of files, or a directory of those. Throws
/// std::filesystem::filesystem_error.
ChosenFiles chooseFiles(
    const std::filesystem::path& path,
    const RunOptions& options);

} // namespace recscope::recording
