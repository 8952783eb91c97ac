#include "observers/steps/cgroup.h"

#include <fstream>

namespace recscope::observers {

namespace fs = std::filesystem;

// Each line of /proc/self/cgroup is "ID:CONTROLLERS:PATH". A container may have
// its own cgroup mounted as the root.
std::optional<Cgroup> Cgroup::find(
    const fs::path& root,
    const std::string& controller) {
  std::optional<Cgroup> found;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    const size_t first = line.find(':') + 1;
    const size_t second = line.find(':', first);
    const std::string controllers = line.substr(first, second - first);
    const bool is_version_1 =
        ("," + controllers + ",").find("," + controller + ",") !=
        std::string::npos;
    if (second == std::string::npos ||
        (!is_version_1 && (!controllers.empty() || found))) {
      continue;
    }
    const fs::path all = root / "sys/fs/cgroup";
    const fs::path mount = is_version_1 ? all / controller : all;
    const fs::path own = fs::path(line.substr(second + 1)).relative_path();
    std::error_code ignored;
    const bool is_below = !own.empty() && fs::exists(mount / own, ignored);
    found = {mount, is_below ? mount / own : mount, is_version_1};
  }
  return found;
}

} // namespace recscope::observers
