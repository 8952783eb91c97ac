#pragma once

#include <filesystem>
#include <vector>

#include "recording/format/memory.h"

namespace recscope::observers {

/// Reads how near this process is to each limit on its memory.
class LimitReader {
 public:
  /// `root` is the directory to read in place of "/".
  explicit LimitReader(std::filesystem::path root);

  /// Updates the limits and the count of OOM kills in `pressure`, which holds
  /// the last heartbeat's values. `mapped_bytes` is the size of the address
  /// space.
  void read(uint64_t mapped_bytes, recording::Pressure& pressure);

 private:
  // A cgroup that has a memory limit: the process's own, or an ancestor.
  struct Limited {
    std::filesystem::path directory;
    uint64_t limit_bytes;
    uint64_t reclaimable_bytes = 0;
  };

  recording::Limit readHost() const;
  recording::Limit readCgroup(Limited& cgroup) const;
  uint64_t readKills() const;

  std::filesystem::path root_;
  bool is_version_1_ = false;
  std::filesystem::path own_cgroup_;
  std::vector<Limited> cgroups_;
  uint64_t reads_ = 0;
  uint64_t kills_ = 0;
};

} // namespace recscope::observers
