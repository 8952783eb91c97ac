// Writes made-up ranks with the real writer:
// write_ranks DIRECTORY < SCRIPT. Times are in milliseconds.
//
//   rank RANK RANKS HOST ATTEMPT   Begins a file. The rest add to it.
//   device                         Its steps are timed on a device.
//   noise SHARE                    Each phase varies by this much at most.
//   starved MS                     In each step, it has no CPU for so long.
//   steps COUNT WALL DATA FORWARD BACKWARD OPTIMIZER GC EVALUATION
//                                  The rest of WALL is communication.
//   group ID SIZE COLLECTIVES MESSAGES
//   stuck MS IS_WAITING LINE       It stays on a line of train.py.
//   stop                           Without it, the rank was killed.
//   copy MS                        The file is from another host, where it
//                                  went on. The job began so long ago.

#include <fcntl.h>

#include <iostream>
#include <random>

#include "recording/format/checksum.h"
#include "recording/publish/snapshot.h"
#include "recording/write/collectives.h"
#include "recording/write/history.h"
#include "recording/write/writer.h"

namespace recscope::recording {
namespace {

template <typename T = uint64_t>
T next() {
  T value{};
  if (!(std::cin >> value)) {
    throw std::runtime_error("the script has a wrong number");
  }
  return value;
}

uint64_t nextNs() {
  return static_cast<uint64_t>(next<double>() * 1e6);
}

class Rank {
 public:
  Rank(const std::filesystem::path& directory, Membership membership)
      : plan_(Plan::create(directory, std::nullopt)),
        writer_(plan_, {.role = Role::Rank, .membership = membership}),
        random_(membership.rank) {
    Header& header = file().header;
    header.identity.host = {};
    next<std::string>().copy(
        header.identity.host.data(), header.identity.host.size() - 1);
    // Every rank begins at one moment, however long the writing takes.
    static const uint64_t start_ns = header.identity.start_ns;
    now_ns_ = header.first_ns = header.identity.start_ns = start_ns;
    header.attempt = next<uint32_t>();
  }

  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  void save() {
    Header& header = file().header;
    header.identity_checksum = checksumOf(header.identity);
    const auto path =
        plan_.destination.directory / writer_.store().segment().fileName();
    writeSnapshot(
        writer_.store().source(),
        standing_,
        openFile(path, O_RDWR | O_CREAT),
        path);
  }

  void obey(const std::string& command) {
    if (command == "device") {
      file().pulse.uses_device = 1;
    } else if (command == "noise") {
      noise_ = next<double>();
    } else if (command == "starved") {
      starved_ns_ = nextNs();
    } else if (command == "steps") {
      addSteps();
    } else if (command == "group") {
      addGroup();
    } else if (command == "stuck") {
      beStuck();
    } else if (command == "copy") {
      standing_ = ProcessState::Running;
      file().header.origin.machine = 0;
      file().header.identity.epoch_ns -= static_cast<int64_t>(nextNs());
    } else if (command == "stop") {
      writer_.store().finish(now_ns_);
    } else {
      throw std::runtime_error("there is no command " + command);
    }
  }

 private:
  File& file() {
    return writer_.store().file();
  }

  void addSteps() {
    using enum Phase;
    const uint64_t count = next();
    const uint64_t wall_ns = nextNs();
    PhaseTimes planned{};
    for (const Phase phase :
         {Data, Forward, Backward, Optimizer, Gc, Evaluation}) {
      planned[phase] = nextNs();
    }
    std::uniform_real_distribution factor(1 - noise_, 1 + noise_);
    for (uint64_t i = 0; i < count; ++i) {
      Step step{.start_ns = now_ns_, .figures = {planned}};
      PhaseTimes& phases = step.figures.phases;
      for (uint64_t& ns : phases.ns) {
        ns = static_cast<uint64_t>(static_cast<double>(ns) * factor(random_));
      }
      phases[Communication] = wall_ns - std::min(phases.sum(), wall_ns);
      step.figures[Series::BusyNs] = wall_ns;
      step.figures[Series::QueuedNs] = starved_ns_;
      now_ns_ += phases.sum();
      if (file().pulse.uses_device != 0) {
        // The host only launches, and then waits for a result.
        step.figures.device_phases = std::exchange(phases, {});
        step.figures[Series::DeviceSteps] = 1;
        phases[Other] = step.figures.device_phases.sum();
      }
      history_.addRecent(step);
      history_.addToWindows(step);
    }
    file().pulse.heartbeat_ns = file().pulse.progress_ns = now_ns_;
    file().pulse.phase = static_cast<uint64_t>(Other);
  }

  void addGroup() {
    const Group group{next(), next()};
    collectives_.join(group);
    for (const char* name : {"allreduce_", ""}) {
      for (uint64_t count = next(); count != 0; --count) {
        collectives_.launch(group, name, now_ns_, 0);
      }
    }
  }

  void beStuck() {
    const uint64_t ns = nextNs();
    if (next<bool>()) {
      collectives_.showStretch(now_ns_, 0);
    }
    const std::array stack = {
        SampledFrame{"train.py", "main", next<uint32_t>()}};
    Pulse& pulse = file().pulse;
    pulse.stuck_frame = pulse.latest_frame =
        writer_.samples().intern(stack, false);
    pulse.heartbeat_ns = now_ns_ += ns;
  }

  Plan plan_;
  Writer writer_;
  HistoryWriter history_{writer_.store()};
  CollectiveWriter collectives_{writer_.store()};
  std::mt19937 random_;
  ProcessState standing_ = ProcessState::Ended;
  double noise_ = 0;
  uint64_t starved_ns_ = 0;
  uint64_t now_ns_ = 0;
};

void run(const std::filesystem::path& directory) {
  std::optional<Rank> rank;
  for (std::string command; std::cin >> command;) {
    if (command == "rank") {
      if (rank) {
        rank->save();
      }
      rank.emplace(directory, Membership{next<int32_t>(), next<uint32_t>()});
    } else if (rank) {
      rank->obey(command);
    } else {
      throw std::runtime_error("the script must begin with a rank");
    }
  }
  if (rank) {
    rank->save();
  }
}

} // namespace
} // namespace recscope::recording

int main(int count, char** arguments) {
  try {
    if (count != 2) {
      throw std::runtime_error("give one directory");
    }
    recscope::recording::run(arguments[1]);
  } catch (const std::exception& error) {
    std::cerr << "write_ranks: " << error.what() << '\n';
    return 2;
  }
  return 0;
}
