// Plays a job to the real Steps on a fake clock, and writes its recording:
// play_job DIRECTORY < SCRIPT. tests/support/played.py writes the script, and
// says what each command means.

#include <fcntl.h>

#include <iomanip>
#include <iostream>
#include <random>

#include "observers/steps/steps.h"
#include "recording/publish/snapshot.h"
#include "recording/write/owners.h"
#include "tests/steps/simulated_device.h"

namespace recscope::observers {
namespace {

using recording::PathId;

template <typename T = uint64_t>
T next() {
  T value{};
  if (!(std::cin >> value)) {
    throw std::runtime_error("the script has a wrong word");
  }
  return value;
}

template <typename Enum>
Enum nextOf() {
  return static_cast<Enum>(next());
}

class Player {
 public:
  Player(const recording::Plan& plan, recording::Role role)
      : directory_(plan.destination.directory),
        writer_(
            plan,
            {.is_child = role != recording::Role::Main, .role = role}),
        device_{.host_ns = writer_.store().file().header.identity.start_ns},
        steps_(writer_, thread_, device_.host_ns) {
    SimulatedGuard::plugIn(&device_);
  }

  void obey(const std::string& command) {
    if (command == "pass") {
      pass();
    } else if (command == "begin") {
      PhaseStart what{
          nextOf<Phase>(), nextOf<CallKind>(), nextOf<StepSource>(), next()};
      what.identity = what.model;
      const uint64_t tokens = next();
      what.input = {.elements = tokens, .samples = 1, .tokens = tokens};
      tokens_.push_back(steps_.beginPhase(scope_, thread_, what, now()));
    } else if (command == "end") {
      steps_.endPhase(scope_, tokens_.at(tokens_.size() - 1), now(), 1);
      tokens_.pop_back();
    } else if (command == "open") {
      device_.host_ns -= next();
      scope_ = steps_.beginStep(thread_, next<std::string>(), now());
    } else if (command == "close") {
      steps_.endStep(*std::exchange(scope_, nullptr), now());
    } else if (command == "beat") {
      gauges_.usage.queued_ns += next();
      gauges_.usage.throttled_ns += next();
      gauges_.pressure.rss_bytes = next();
      steps_.beat(gauges_, device_.host_ns);
    } else {
      obeySeldom(command);
    }
  }

  void save() {
    const auto path = directory_ / writer_.store().segment().fileName();
    writeSnapshot(
        writer_.store().source(),
        recording::ProcessState::Ended,
        recording::openFile(path, O_RDWR | O_CREAT),
        path);
  }

 private:
  Moment now() const {
    return {.ns = device_.host_ns};
  }

  void obeySeldom(const std::string& command) {
    if (command == "stack") {
      auto& stack = stacks_.emplace_back(next());
      for (recording::SampledFrame& frame : stack) {
        std::cin >> std::quoted(texts_.emplace_back());
        frame.file = texts_.back();
        frame.function = texts_.emplace_back(next<std::string>());
        frame.line = next<uint32_t>();
      }
    } else if (command == "path") {
      const PathId parent = paths_.at(next());
      paths_.push_back(writer_.paths().intern(
          parent, next<std::string>(), recording::PathKind::Scope));
    } else if (command == "seed") {
      random_.emplace(next());
    } else if (command == "device") {
      has_device_ = true;
      steps_.useDevice(
          {.device = {SimulatedDevice::kType, 0}, .is_timed = true});
    } else if (command == "launch") {
      device_.launch(next());
    } else if (command == "note") {
      const auto key = next<std::string>();
      steps_.note(key, next<std::string>());
    } else if (command == "throttle") {
      gauges_.usage.device_throttled_ns += next();
      gauges_.device.clock_mhz = next();
      gauges_.device.throttle_reasons = next();
    } else if (command == "stop") {
      steps_.finish(device_.host_ns);
      writer_.store().finish(device_.host_ns);
    } else {
      throw std::runtime_error("there is no command " + command);
    }
  }

  void pass() {
    const uint64_t start_ns = device_.host_ns;
    const uint64_t end_ns = device_.host_ns += next();
    Steps::Sample sample{stacks_.at(next()), nextOf<recording::Activity>()};
    const bool waits_for_work = next<bool>();
    const PathId path = paths_.at(next());
    Tally* tally = scope_ != nullptr ? scope_ : steps_.tallyOf(thread_.tid);
    if (tally != nullptr && path != recording::kRootPath) {
      tally->addScope(path, start_ns, end_ns);
    }
    const auto take = [&](uint64_t ns) {
      Steps::Target target = steps_.targets().at(0);
      target.path = path;
      sample.is_idle = waits_for_work && target.may_idle;
      steps_.addSample(target, sample, ns, end_ns);
      return target;
    };
    if (!random_) {
      const Steps::Target target = take(end_ns - start_ns);
      if (has_device_) { // Exact probes stand for those that would be due.
        steps_.probeIfDue(end_ns - start_ns, end_ns);
        const uint64_t dry_ns = std::clamp(device_.idle_ns, start_ns, end_ns);
        steps_.addProbe(target, /*are_devices_idle=*/false, dry_ns - start_ns);
        steps_.addProbe(target, /*are_devices_idle=*/true, end_ns - dry_ns);
      }
      return;
    }
    std::uniform_int_distribution<uint64_t> pause_ns(4'000'000, 14'000'000);
    for (sample_ns_ = std::max(sample_ns_, start_ns); sample_ns_ < end_ns;) {
      const Steps::Target target = take(last_pause_ns_);
      if (const auto probe = steps_.probeIfDue(last_pause_ns_, sample_ns_)) {
        steps_.addProbe(target, device_.idle_ns <= sample_ns_, probe->ns);
      }
      sample_ns_ += last_pause_ns_ = pause_ns(*random_);
    }
  }

  std::filesystem::path directory_;
  recording::Writer writer_;
  SimulatedDevice device_;
  Thread thread_ = Thread::current();
  Steps steps_;
  Tally* scope_ = nullptr;
  std::vector<uint64_t> tokens_;
  Gauges gauges_;
  bool has_device_ = false;
  std::deque<std::string> texts_;
  std::vector<std::vector<recording::SampledFrame>> stacks_;
  std::vector<PathId> paths_{recording::kRootPath};
  std::optional<std::mt19937>
      random_; // With it, samples come as the sampler's do.
  uint64_t sample_ns_ = 0;
  uint64_t last_pause_ns_ = 0;
};

void play(const std::filesystem::path& directory) {
  recording::setLibraryRoots({{"/lib/", 5}});
  const auto step =
      next<bool>() ? std::optional<std::string>("step") : std::nullopt;
  const auto plan = recording::Plan::create(directory, std::nullopt, step);
  std::optional<Player> player(std::in_place, plan, recording::Role::Main);
  for (std::string command; std::cin >> command;) {
    if (command == "worker") {
      player->save();
      player.emplace(plan, recording::Role::LoaderWorker);
    } else {
      player->obey(command);
    }
  }
  player->save();
}

} // namespace
} // namespace recscope::observers

int main(int count, char** arguments) {
  try {
    if (count != 2) {
      throw std::runtime_error("give one directory");
    }
    std::ios::sync_with_stdio(false);
    recscope::observers::play(arguments[1]);
  } catch (const std::exception& error) {
    std::cerr << "play_job: " << error.what() << '\n';
    return 2;
  }
  return 0;
}
