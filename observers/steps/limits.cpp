#include "observers/steps/limits.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <utility>

#include "observers/steps/cgroup.h"

namespace recscope::observers {
namespace {

namespace fs = std::filesystem;
using recording::Limit;

// Version 1 of cgroups gives a huge number where there is no limit.
constexpr uint64_t kNoLimit = uint64_t{1} << 60U;

// Returns 0 if the file is missing or says "max".
uint64_t numberIn(const fs::path& file) {
  uint64_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

// Reads the values of `names` from a file whose lines each begin with a name
// and a number.
template <size_t Size>
std::array<uint64_t, Size> valuesIn(
    const fs::path& file,
    const std::array<std::string_view, Size>& names) {
  std::array<uint64_t, Size> values{};
  std::ifstream lines(file);
  std::string name;
  size_t found = 0;
  for (uint64_t value = 0; found < Size && lines >> name >> value;) {
    if (const auto* at = std::ranges::find(names, name); at != names.end()) {
      values[at - names.begin()] = value;
      ++found;
    }
    lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return values;
}

void update(Limit& limit, Limit now) {
  if (limit.bytes == now.bytes && now.used_bytes > limit.used_bytes) {
    now.rise_bytes = now.used_bytes - limit.used_bytes;
  }
  limit = now;
}

} // namespace

LimitReader::LimitReader(fs::path root) : root_(std::move(root)) {
  const auto cgroup = Cgroup::find(root_, "memory");
  if (!cgroup) {
    return;
  }
  is_version_1_ = cgroup->is_version_1;
  own_cgroup_ = cgroup->directory;
  // Slurm and Kubernetes may put the limit on an ancestor cgroup.
  for (fs::path at = own_cgroup_;; at = at.parent_path()) {
    const uint64_t limit =
        numberIn(at / (is_version_1_ ? "memory.limit_in_bytes" : "memory.max"));
    if (limit != 0 && limit < kNoLimit) {
      cgroups_.push_back({at, limit});
    }
    if (at.native().size() <= cgroup->mount.native().size()) {
      break;
    }
  }
  kills_ = readKills();
}

Limit LimitReader::readHost() const {
  const auto [memory, available, swap, free_swap] = valuesIn<4>(
      root_ / "proc/meminfo",
      {"MemTotal:", "MemAvailable:", "SwapTotal:", "SwapFree:"});
  const uint64_t total = memory + swap;
  return {
      1024 * total, 1024 * (total - std::min(available + free_swap, total))};
}

Limit LimitReader::readCgroup(Limited& cgroup) const {
  const uint64_t used = numberIn(
      cgroup.directory /
      (is_version_1_ ? "memory.usage_in_bytes" : "memory.current"));
  // The usage includes cached files, which the kernel drops before it kills.
  // Their size is slower to read, so it is read less often far from the limit.
  if (reads_ % 20 == 0 || used > cgroup.limit_bytes / 4 * 3) {
    const auto [active, inactive, slabs] = valuesIn<3>(
        cgroup.directory / "memory.stat",
        {is_version_1_ ? "total_active_file" : "active_file",
         is_version_1_ ? "total_inactive_file" : "inactive_file",
         "slab_reclaimable"});
    cgroup.reclaimable_bytes = active + inactive + slabs;
  }
  return {cgroup.limit_bytes, used - std::min(cgroup.reclaimable_bytes, used)};
}

uint64_t LimitReader::readKills() const {
  return valuesIn<1>(
      own_cgroup_ / (is_version_1_ ? "memory.oom_control" : "memory.events"),
      {"oom_kill"})[0];
}

void LimitReader::read(uint64_t mapped_bytes, recording::Pressure& pressure) {
  // An OOM kill frees memory, so the previous heartbeat's usage decides whether
  // to look for one.
  const auto isTight = [](const Limit& limit) {
    return limit.used_bytes > limit.bytes / 2;
  };
  if (!own_cgroup_.empty() &&
      (isTight(pressure.cgroup) || isTight(pressure.host))) {
    const uint64_t kills = std::max(readKills(), kills_);
    pressure.kills += kills - std::exchange(kills_, kills);
  }

  update(pressure.host, readHost());
  Limit tightest{};
  for (Limited& cgroup : cgroups_) {
    const Limit limit = readCgroup(cgroup);
    if (tightest.bytes == 0 || limit.roomBytes() < tightest.roomBytes()) {
      tightest = limit;
    }
  }
  update(pressure.cgroup, tightest);
  rlimit space{};
  const bool has_limit =
      getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur < kNoLimit;
  update(
      pressure.address_space,
      has_limit ? Limit{space.rlim_cur, mapped_bytes} : Limit{});
  ++reads_;
}

} // namespace recscope::observers
