#pragma once

#include <filesystem>
#include <optional>

namespace recscope::observers {

/// Where the files of one of this process's cgroups are.
struct Cgroup {
  std::filesystem::path mount;
  std::filesystem::path directory; // The mount itself, or one below it.
  bool is_version_1 = false;

  /// Finds the cgroup that has `controller`. `root` is the directory to read in
  /// place of "/".
  static std::optional<Cgroup> find(
      const std::filesystem::path& root,
      const std::string& controller);
};

} // namespace recscope::observers
