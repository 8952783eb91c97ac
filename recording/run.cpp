#include "recording/run.h"

#include <sys/file.h>

#include <algorithm>
#include <ranges>

#include "recording/clock.h"
#include "recording/file_reader.h"

namespace recscope::recording {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> filesOf(const fs::path& path) {
  if (fs::is_regular_file(path)) {
    return {path};
  }
  std::vector<fs::path> files;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(path, error)) {
    // Copying from macOS leaves a hidden "._" twin beside each file.
    if (entry.path().extension() == kSuffix && entry.is_regular_file() &&
        !entry.path().filename().native().starts_with('.')) {
      files.push_back(entry.path());
    }
  }
  if (error) {
    throwFileError("cannot read a recording", path, error.value());
  }
  std::ranges::sort(files);
  return files;
}

// Adds the kept events that the rings no longer hold, and sorts by start.
void mergeKept(Contents& contents) {
  auto& events = contents.finished;
  for (const auto& kept : contents.kept) {
    events.insert(events.end(), kept.begin(), kept.end());
  }
  const auto key = [](const Event& event) {
    return std::tie(
        event.start_ns, event.tid, event.path, event.type, event.task);
  };
  // Longest first. A backward record may have grown since it was kept.
  std::ranges::sort(events, [&](const Event& a, const Event& b) {
    return std::tuple(a.start_ns, b.end_ns, key(a)) <
        std::tuple(b.start_ns, a.end_ns, key(b));
  });
  if (!contents.kept.empty()) {
    const auto is_same = [&](const Event& a, const Event& b) {
      return a.type == RecordType::Backward ? key(a) == key(b) : a == b;
    };
    events.erase(std::ranges::unique(events, is_same).begin(), events.end());
  }
}

bool isLocked(const Descriptor& file) {
  const bool is_free = flock(file.get(), LOCK_SH | LOCK_NB) == 0;
  if (is_free) {
    flock(file.get(), LOCK_UN);
  }
  return !is_free && errno == EWOULDBLOCK;
}

// The present, by the clock of a process that may be on another host.
uint64_t nowFor(const Identity& identity) {
  decltype(Identity::host) host{};
  gethostname(host.data(), host.size() - 1);
  const uint64_t offset = host == identity.host
      ? 0
      : epochNs() - static_cast<uint64_t>(identity.epoch_ns);
  return monotonicNs() + offset;
}

} // namespace

Process readProcess(const fs::path& file, Detail detail, Period period) {
  const Descriptor descriptor = openToRead(file);
  const bool is_locked = isLocked(descriptor);
  Process process{
      .file = file, .contents = readContents(descriptor, detail, period)};
  Contents& contents = process.contents;
  if (contents.header.stop_ns != 0) {
    process.state = Process::State::Stopped;
  } else if (is_locked) {
    process.state = Process::State::Running;
    contents.last_ns =
        std::max(contents.last_ns, nowFor(contents.header.identity));
  }
  if (detail == Detail::Events) {
    mergeKept(contents);
  }
  return process;
}

Run::Run(const fs::path& path, const Options& options)
    : detail_(options.detail) {
  const auto files = choose(filesOf(path), options);
  size_t done = 0;
  for (const fs::path& file : files) {
    try {
      add(readProcess(file, options.detail));
    } catch (const FormatError& error) {
      problems_.push_back(file.string() + " " + error.what());
    }
    if (options.on_progress) {
      options.on_progress(++done, files.size());
    }
  }
  if (processes_.empty()) {
    std::string message;
    for (const std::string& problem : problems_) {
      message += (message.empty() ? "" : "; ") + problem;
    }
    const std::string of_rank =
        options.rank ? " of rank " + std::to_string(*options.rank) : "";
    throw FormatError(
        message.empty() ? path.string() + " holds no recording" + of_rank
                        : message);
  }
  const auto numbers = tree_.foldFamilies();
  for (Process& process : processes_) {
    for (uint32_t& node : process.nodes) {
      node = numbers[node];
    }
  }
  checkForMixedRuns(path);
}

// By rank, and then in the order in which their processes began.
std::vector<fs::path> Run::choose(
    const std::vector<fs::path>& files,
    const Options& options) {
  std::map<std::tuple<int32_t, uint32_t, uint64_t, uint64_t>, fs::path> chosen;
  for (const fs::path& file : files) {
    try {
      const Header header = readHeader(openToRead(file));
      const Identity& identity = header.identity;
      if (options.rank.value_or(identity.rank) != identity.rank ||
          std::cmp_less(
              identity.start_ns + identity.epoch_ns, options.since_unix_ns)) {
        continue;
      }
      const std::tuple key(
          identity.rank,
          identity.is_child,
          identity.start_ns,
          header.identity_checksum);
      if (!chosen.emplace(key, file).second) {
        throw FormatError("is a copy of another file, and was left out");
      }
    } catch (const FormatError& error) {
      problems_.push_back(file.string() + " " + error.what());
    }
  }
  const auto in_order = chosen | std::views::values;
  return {in_order.begin(), in_order.end()};
}

void Run::add(Process process) {
  const Identity& identity = process.identity();
  // A launcher's children are ranks in their own right.
  const bool is_first_of_rank = identity.rank >= 0 &&
      (processes_.empty() ||
       processes_.back().identity().rank != identity.rank);
  process.is_worker = identity.is_child != 0 && !is_first_of_rank;
  process.nodes = tree_.add(process.contents.paths);
  for (Path& path : process.contents.paths) {
    path.totals.buckets.clear(); // They are most of a process's size.
  }
  processes_.push_back(std::move(process));
}

void Run::checkForMixedRuns(const fs::path& directory) {
  // Each rank of a job begins a recording of its own, and no rank does so
  // twice.
  std::map<uint64_t, const Identity*> first_of_run;
  for (const Process& process : processes_) {
    const Identity& identity = process.identity();
    const Identity*& first = first_of_run[identity.run];
    if (first == nullptr || identity.is_child < first->is_child) {
      first = &identity;
    }
  }
  std::set<int32_t> ranks;
  std::set<uint32_t> world_sizes;
  for (const Identity* identity : first_of_run | std::views::values) {
    ranks.insert(identity->rank);
    world_sizes.insert(identity->rank < 0 ? 0 : identity->world_size + 1);
  }
  if (ranks.size() < first_of_run.size() || world_sizes.size() > 1) {
    problems_.push_back(
        directory.string() +
        " mixes separate runs, whose numbers are added together");
  }
}

std::map<std::string_view, uint64_t> Run::losses() const {
  std::map<std::string_view, uint64_t> losses;
  for (const Process& process : processes_) {
    for (size_t i = 0; i < kLossNames.size(); ++i) {
      if (const uint64_t number = process.contents.header.losses[i]) {
        losses[kLossNames[i]] += number;
      }
    }
  }
  return losses;
}

} // namespace recscope::recording
