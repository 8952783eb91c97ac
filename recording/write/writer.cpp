#include "recording/write/writer.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <charconv>
#include <ctime>
#include <random>

#include "recording/format/clock.h"
#include "recording/read/file_reader.h"
#include "recording/write/lane_inline.h"

namespace recscope::recording {
namespace {

namespace fs = std::filesystem;

std::string prefixOf(const Plan& plan) {
  std::array<char, 16> digits{};
  return {
      digits.data(),
      std::to_chars(digits.begin(), digits.end(), plan.run, 16).ptr};
}

int environmentNumber(const char* name, int fallback) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other way to read it
  if (const char* text = std::getenv(name)) {
    std::from_chars(text, text + std::strlen(text), fallback);
  }
  return fallback;
}

Identity identityOf(const Plan& plan, const Place& place) {
  const Membership& membership = place.membership;
  Identity identity{
      .magic = kMagic,
      .version = kVersion,
      .num_kept = plan.keep_slowest ? kNumKept : 0,
      .run = plan.run,
      .epoch_ns = plan.epoch_ns,
      .start_ns = monotonicNs(),
      .pid = static_cast<uint32_t>(getpid()),
      .rank = environmentNumber(
          "RANK", membership.world_size != 0 ? membership.rank : -1),
      .world_size = static_cast<uint32_t>(environmentNumber(
          "WORLD_SIZE", static_cast<int>(membership.world_size))),
      .is_child = place.is_child ? 1U : 0U};
  gethostname(identity.host.data(), identity.host.size() - 1);
  return identity;
}

// The file, locked, if its process has exited and no other has taken it over.
Descriptor claim(const fs::path& path) {
  Descriptor file = openFile(path, O_RDWR);
  struct stat named{};
  const bool is_ours = file && flock(file.get(), LOCK_EX | LOCK_NB) == 0 &&
      stat(path.c_str(), &named) == 0 && file.status().st_ino == named.st_ino;
  return is_ours ? std::move(file) : Descriptor();
}

// A worker must not take the place of a rank, nor one attempt that of another.
bool isSamePlace(const Header& one, const Header& other) {
  return one.identity.rank == other.identity.rank && one.role == other.role &&
      one.attempt == other.attempt;
}

bool countIn(const fs::path& path) {
  const Descriptor file = openFile(path, O_RDWR);
  if (std::cmp_less(file.status().st_size, sizeof(Header))) {
    return false;
  }
  const auto header = mapShared<Header>(file, sizeof(Header));
  if (header) {
    std::atomic_ref(header->processes_without_file).fetch_add(1);
  }
  return header != nullptr;
}

// Those of children that were killed before their file had its name.
void removeHalfMadeFiles(const Plan& plan) {
  const std::string prefix = Store::hiddenPrefix(plan.run);
  for (const fs::path& path : fs::directory_iterator(plan.directory)) {
    // A file is locked before it is given a size.
    struct stat status{};
    if (path.filename().native().starts_with(prefix) &&
        stat(path.c_str(), &status) == 0 && status.st_size != 0 &&
        claim(path)) {
      unlink(path.c_str());
    }
  }
}

} // namespace

Plan Plan::create(
    const fs::path& directory,
    std::optional<std::string> keep_slowest,
    std::optional<std::string> step) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (!fs::is_directory(directory)) {
    throwFileError(
        "cannot create a recording",
        directory,
        error ? error.value() : ENOTDIR);
  }
  std::random_device entropy;
  return {
      .directory = fs::absolute(directory),
      .keep_slowest = std::move(keep_slowest),
      .step = std::move(step),
      .run = std::uniform_int_distribution<uint64_t>(1ULL << 60U)(entropy),
      .epoch_ns = epochNs()};
}

fs::path Plan::mainFile() const {
  return directory / (prefixOf(*this) + "-main" + std::string(kSuffix));
}

void countProcessWithoutFile(const Plan& plan) noexcept {
  try {
    if (countIn(plan.mainFile())) {
      return;
    }
    for (const fs::path& path : fs::directory_iterator(plan.directory)) {
      if (path.filename().native().starts_with(prefixOf(plan) + "-") &&
          countIn(path)) {
        return;
      }
    }
  } catch (const std::exception&) {
    return; // The directory is gone, and with it all that a count could be in.
  }
}

Writer::Writer(const Plan& plan, const Place& place)
    : store_(plan.directory, identityOf(plan, place)),
      paths_(store_),
      slowest_(store_, plan.keep_slowest),
      samples_(store_),
      memory_(store_, paths_),
      step_name_(plan.step),
      shared_lane_(*this, /*is_shared=*/true) {
  store_.setRole(
      place.role.value_or(place.is_child ? Role::Child : Role::Main));
  // Slurm may requeue a job in which torchrun restarts the ranks.
  store_.file().header.attempt = static_cast<uint32_t>(environmentNumber(
                                     "TORCHELASTIC_RESTART_COUNT", 0)) +
      static_cast<uint32_t>(environmentNumber("SLURM_RESTART_COUNT", 0));
  if (!place.is_child) {
    store_.reveal(plan.mainFile());
    return;
  }
  removeHalfMadeFiles(plan);
  if (!replaceExitedChild(plan)) {
    // With the time, since a process id can come round again.
    store_.reveal(
        plan.directory /
        (prefixOf(plan) + "-child-" + std::to_string(getpid()) + "-" +
         std::to_string(std::time(nullptr)) + std::string(kSuffix)));
  }
}

bool Writer::replaceExitedChild(const Plan& plan) {
  const std::string prefix = prefixOf(plan) + "-child-";
  size_t crashed = 0;
  for (const fs::path& path : fs::directory_iterator(plan.directory)) {
    const Descriptor file = path.filename().native().starts_with(prefix)
        ? claim(path)
        : Descriptor();
    if (!file) {
      continue;
    }
    try {
      const Source source(file);
      const Contents contents = readContents(source);
      if (!isSamePlace(contents.header, store_.file().header)) {
        continue;
      }
      const StepContents steps = readSteps(source);
      const bool is_evidence =
          (!contents.open.empty() || !steps.recent.empty() ||
           contents.memory.failures != 0) &&
          ++crashed <= kMaxCrashedFiles;
      if (!is_evidence) {
        inherit(contents, readEvents(source, contents), steps);
        store_.reveal(path);
        return true;
      }
    } catch (const FormatError&) {
      continue; // It stays for a reader to report.
    }
  }
  return false;
}

void Writer::inherit(
    const Contents& contents,
    Events events,
    const StepContents& steps) {
  store_.noteStart(contents.first_ns);
  Lane lane(*this);
  std::vector<PathId> ids = {kRootPath};
  for (const Path& path : std::span(contents.paths).subspan(1)) {
    ids.push_back(paths_.intern(ids[path.parent], path.name, path.kind));
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    const Totals& totals = contents.paths[i].totals;
    lane.addTotals(ids[i], totals);
    if (totals.module_class.is_disputed) {
      paths_.noteMixedClasses(ids[i]);
    } else if (!totals.module_class.text.empty()) {
      paths_.noteModuleClass(ids[i], totals.module_class.text);
    }
  }
  samples_.inherit(steps, ids);
  memory_.inherit(contents.path_memory, ids);
  store_.count(
      Loss::StepsDropped,
      steps.recent.empty() ? 0 : steps.recent.back().number);
  const auto renumber = [&](Event& event) {
    const std::string& name = contents.paths[event.path].name;
    event.path = ids[event.path];
    if (event.name.empty() && paths_.nameOf(event.path) != name) {
      event.name = name;
    }
  };

  // Oldest first, which is the order in which they will be overwritten.
  std::ranges::sort(events.finished, {}, &Event::end_ns);
  for (Event& event : events.finished) {
    renumber(event);
    const auto [record, text] = encode(event);
    lane.append(record, record.end_ns, text, event.pid);
  }
  lane.trim();
  for (auto& kept : events.kept) {
    std::ranges::for_each(kept, renumber);
    slowest_.offer(kept);
  }
  for (size_t i = 0; i < kLossNames.size(); ++i) {
    store_.count(static_cast<Loss>(i), contents.header.losses[i]);
  }
  store_.count(Loss::OpenScopesAbandoned, events.open.size());
  store_.file().header.processes_without_file +=
      contents.header.processes_without_file;
}

} // namespace recscope::recording
