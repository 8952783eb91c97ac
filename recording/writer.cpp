#include "recording/writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <charconv>
#include <ctime>
#include <random>

#include "recording/clock.h"
#include "recording/file_reader.h"
#include "recording/lane_inline.h"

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

Identity identityOf(const Plan& plan, bool is_child) {
  Identity identity{
      .magic = kMagic,
      .version = kVersion,
      .num_kept = plan.keep_slowest ? kNumKept : 0,
      .run = plan.run,
      .epoch_ns = plan.epoch_ns,
      .start_ns = monotonicNs(),
      .pid = static_cast<uint32_t>(getpid()),
      .rank = environmentNumber(
          "RANK", plan.membership.world_size != 0 ? plan.membership.rank : -1),
      .world_size = static_cast<uint32_t>(environmentNumber(
          "WORLD_SIZE", static_cast<int>(plan.membership.world_size))),
      .is_child = is_child ? 1U : 0U};
  gethostname(identity.host.data(), identity.host.size() - 1);
  return identity;
}

// The file, locked, if its process has exited and no other has taken it over.
Descriptor claim(const fs::path& path) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  struct stat held{};
  struct stat named{};
  const bool is_ours = file && flock(file.get(), LOCK_EX | LOCK_NB) == 0 &&
      fstat(file.get(), &held) == 0 && stat(path.c_str(), &named) == 0 &&
      held.st_ino == named.st_ino;
  return is_ours ? std::move(file) : Descriptor();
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
    std::optional<std::string> keep_slowest) {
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
      .run = std::uniform_int_distribution<uint64_t>(1ULL << 60U)(entropy),
      .epoch_ns = epochNs()};
}

fs::path Plan::mainFile() const {
  return directory / (prefixOf(*this) + "-main" + std::string(kSuffix));
}

Writer::Writer(const Plan& plan, bool is_child)
    : store_(plan.directory, identityOf(plan, is_child)),
      paths_(store_),
      slowest_(store_, plan.keep_slowest),
      shared_lane_(*this, /*is_shared=*/true) {
  if (!is_child) {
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
      Contents contents = readContents(file);
      const bool is_evidence =
          !contents.open.empty() && ++crashed <= kMaxCrashedFiles;
      if (!is_evidence &&
          contents.header.identity.rank == store_.file().header.identity.rank) {
        inherit(std::move(contents));
        store_.reveal(path);
        return true;
      }
    } catch (const FormatError&) {
      continue; // It stays for a reader to report.
    }
  }
  return false;
}

void Writer::inherit(Contents contents) {
  Lane lane(*this);
  std::vector<PathId> ids = {kRootPath};
  for (const Path& path : std::span(contents.paths).subspan(1)) {
    ids.push_back(paths_.intern(ids[path.parent], path.name, path.kind));
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    lane.addTotals(ids[i], contents.paths[i].totals);
  }
  const auto renumber = [&](Event& event) {
    const std::string& name = contents.paths[event.path].name;
    event.path = ids[event.path];
    if (event.name.empty() && paths_.nameOf(event.path) != name) {
      event.name = name;
    }
  };

  // Oldest first, which is the order in which they will be overwritten.
  std::ranges::sort(contents.finished, {}, &Event::end_ns);
  for (Event& event : contents.finished) {
    renumber(event);
    const auto [record, text] = encode(event);
    lane.append(record, record.end_ns, text, event.pid);
  }
  lane.trim();
  for (auto& events : contents.kept) {
    std::ranges::for_each(events, renumber);
    slowest_.offer(events);
  }
  for (size_t i = 0; i < kLossNames.size(); ++i) {
    store_.count(static_cast<Loss>(i), contents.header.losses[i]);
  }
  store_.count(Loss::OpenScopesAbandoned, contents.open.size());
}

} // namespace recscope::recording
