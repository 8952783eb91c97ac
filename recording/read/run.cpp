#include "recording/read/run.h"

#include <algorithm>
#include <ranges>

namespace recscope::recording {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLaterLosses = "losses that a later recscope names";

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

} // namespace

Run::Run(const fs::path& path, const Options& options) {
  const auto files = choose(filesOf(path), options);
  size_t done = 0;
  for (const fs::path& file : files) {
    try {
      add(Process(file));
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

// By rank and attempt, with workers last, in the order in which they began.
std::vector<fs::path> Run::choose(
    const std::vector<fs::path>& files,
    const Options& options) {
  using Key = std::tuple<int32_t, uint32_t, bool, uint64_t, uint64_t>;
  std::map<Key, fs::path> chosen;
  for (const fs::path& file : files) {
    try {
      const Header header = readHeader(Source(openToRead(file)));
      const Identity& identity = header.identity;
      if (options.rank.value_or(identity.rank) != identity.rank ||
          std::cmp_less(
              identity.start_ns + identity.epoch_ns, options.since_unix_ns)) {
        continue;
      }
      const Key key(
          identity.rank,
          header.attempt,
          identity.is_child != 0 && header.role != Role::Rank,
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

Role Run::roleOf(const Header& header) const {
  const int32_t rank = header.identity.rank;
  if (header.role == Role::Main && rank >= 0) {
    return Role::Rank;
  }
  // A launcher's child is a rank even if it never joins a process group.
  const Header* before =
      processes_.empty() ? nullptr : &processes_.back().contents.header;
  const bool is_first_of_rank = rank >= 0 &&
      (before == nullptr || before->identity.rank != rank ||
       before->attempt != header.attempt);
  if (header.role == Role::Child && is_first_of_rank) {
    return Role::Rank;
  }
  return std::min(header.role, Role::Child); // Later releases may have more.
}

void Run::add(Process process) {
  process.role = roleOf(process.contents.header);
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
    const Header& header = process.contents.header;
    for (size_t i = 0; i < header.losses.size(); ++i) {
      losses[i < kLossNames.size() ? kLossNames[i] : kLaterLosses] +=
          header.losses[i];
    }
    losses["processes without a file"] += header.processes_without_file;
  }
  std::erase_if(losses, [](const auto& loss) { return loss.second == 0; });
  return losses;
}

} // namespace recscope::recording
