#include "recording/live/origin.h"

#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <fstream>
#include <optional>
#include <sstream>

#include "recording/format/checksum.h"

namespace recscope::recording {
namespace {

struct Status {
  char state = 0;
  uint32_t parent = 0;
  uint64_t start_ticks = 0;
};

// See proc_pid_stat(5). The name in parentheses may hold any character.
std::optional<Status> statusOf(const std::string& process) {
  std::string text;
  std::getline(std::ifstream("/proc/" + process + "/stat"), text, '\0');
  std::istringstream fields(text.substr(text.rfind(')') + 1));
  Status status;
  fields >> status.state >> status.parent;
  for (int field = 5; field < 22; ++field) {
    fields >> text;
  }
  return fields >> status.start_ticks ? std::optional(status) : std::nullopt;
}

const char* environmentText(const char* name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other way to read it
  return std::getenv(name);
}

} // namespace

int environmentNumber(const char* name, int fallback) {
  if (const char* text = environmentText(name)) {
    std::from_chars(text, text + std::strlen(text), fallback);
  }
  return fallback;
}

uint64_t thisMachine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat namespace_of_pids{};
  stat("/proc/self/ns/pid", &namespace_of_pids);
  decltype(Identity::host) host{};
  gethostname(host.data(), host.size() - 1);
  return Checksum()
      .add(boot)
      .add(host.data())
      .mix(namespace_of_pids.st_ino)
      .value();
}

Origin originOfThisProcess() {
  Origin origin{
      .machine = thisMachine(),
      .requeues =
          static_cast<uint32_t>(environmentNumber("SLURM_RESTART_COUNT", 0))};
  if (const char* launch = environmentText("TORCHELASTIC_RUN_ID")) {
    origin.launch = Checksum().add(launch).value();
  }
  origin.ancestors[0] = getppid();
  // If /proc disagrees about the parent, it belongs to another namespace, and
  // its process ids are not ours.
  if (const auto own = statusOf("self");
      own && own->parent == origin.ancestors[0]) {
    origin.start_ticks = own->start_ticks;
    for (size_t i = 1; i < origin.ancestors.size(); ++i) {
      const auto child = statusOf(std::to_string(origin.ancestors[i - 1]));
      origin.ancestors[i] = child ? child->parent : 0;
    }
  }
  return origin;
}

bool isAlive(uint32_t pid, uint64_t start_ticks) {
  const auto id = static_cast<pid_t>(pid);
  if (id <= 0 || (kill(id, 0) != 0 && errno == ESRCH)) {
    return false;
  }
  const auto status = statusOf(std::to_string(pid));
  return !status ||
      (status->state != 'Z' &&
       (start_ticks == 0 || status->start_ticks == start_ticks));
}

bool isRunnable(uint32_t tid) {
  const auto status = statusOf("self/task/" + std::to_string(tid));
  return status && status->state == 'R';
}

bool isSuspended(uint32_t pid) {
  const auto status = statusOf(std::to_string(pid));
  return status && (status->state == 'T' || status->state == 't');
}

} // namespace recscope::recording
