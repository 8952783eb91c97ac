#include "recording/read/run.h"

#include <algorithm>
#include <ranges>

#include "recording/format/names.h"

namespace recscope::recording {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLaterLosses = "losses that a later recscope names";

} // namespace

void Run::read(const fs::path& path, const Options& options) {
  auto [files, other_attempts, problems] = chooseFiles(path, options);
  other_attempts_ = std::move(other_attempts);
  for (std::string& problem : problems) {
    if (std::ranges::count(problems_, problem) == 0) {
      problems_.push_back(std::move(problem));
    }
  }
  size_t done = 0;
  for (const auto& [entry, membership, attempt] : files) {
    try {
      Process process(entry);
      Header& header = process.contents.header;
      header.identity.rank = membership.rank;
      header.identity.world_size = membership.world_size;
      header.attempt = attempt;
      add(std::move(process));
    } catch (const FormatError& error) {
      problems_.push_back(entry.file.string() + " " + error.what());
    }
    if (options.on_progress) {
      options.on_progress(++done, files.size());
    }
  }
}

Run::Run(const fs::path& path, const Options& options) {
  read(path, options);
  if (processes_.empty() && !problems_.empty() && !options.attempt &&
      !other_attempts_.empty()) {
    // Damage to the last attempt must not hide the one before it.
    Options earlier = options;
    earlier.attempt = *other_attempts_.rbegin();
    read(path, earlier);
  }
  if (processes_.empty()) {
    std::string message;
    for (const std::string& problem : problems_) {
      message += (message.empty() ? "" : "; ") + problem;
    }
    const std::string of_rank =
        (options.rank ? " of rank " + std::to_string(*options.rank) : "") +
        (options.attempt ? " of attempt " + std::to_string(*options.attempt)
                         : "");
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
  addMemory();
  checkForMixedRuns(path);
  countUnrecorded();
}

void Run::countUnrecorded() {
  std::set<fs::path> lists;
  for (const Process& process : processes_) {
    const Header& header = process.contents.header;
    unrecorded_ += header.processes_without_file;
    lists.insert(
        process.file.parent_path() / unrecordedFileOf(header.identity.run));
  }
  for (const fs::path& list : lists) {
    std::error_code error;
    const auto bytes = fs::file_size(list, error);
    unrecorded_ += error ? 0 : bytes;
  }
}

Role Run::roleOf(const Header& header) const {
  const int32_t rank = header.identity.rank;
  if (header.role == Role::Main && rank >= 0) {
    return Role::Rank;
  }
  // A launcher's child is a rank even if it never joins a process group.
  const Header* before =
      processes_.empty() ? nullptr : &processes_.back().contents.header;
  const bool is_first_of_rank =
      rank >= 0 && (before == nullptr || before->identity.rank != rank);
  if (header.role == Role::Child && is_first_of_rank) {
    return Role::Rank;
  }
  return std::min(header.role, Role::Child); // Later releases may have more.
}

void Run::add(Process process) {
  process.role = roleOf(process.contents.header);
  process.nodes = tree_.add(process.contents.paths);
  for (Path& path : process.contents.paths) {
    path.totals.buckets = {}; // Histograms are most of a process's memory.
  }
  processes_.push_back(std::move(process));
}

// A row never adds the host's bytes to an accelerator's. If any tensor was on
// an accelerator, the rows count only such tensors.
void Run::addMemory() {
  const auto any = [&](auto test) {
    return std::ranges::any_of(processes_, test, &Process::contents);
  };
  const bool has_accelerator = any([](const Contents& each) {
    return std::ranges::any_of(
        each.path_memory, &PathMemory::is_on_accelerator);
  });
  if (any([](const Contents& each) { return each.memory.is_on != 0; })) {
    tree_.noteMemory();
  }
  for (Process& process : processes_) {
    for (const PathMemory& each :
         std::exchange(process.contents.path_memory, {})) {
      if ((each.is_on_accelerator != 0) == has_accelerator) {
        tree_.addMemory(each, process.nodes);
      }
    }
  }
}

void Run::checkForMixedRuns(const fs::path& directory) {
  // Each rank of a job, or each host's launcher, begins a recording of its own.
  // So several are one job unless two have the same rank or differ in world
  // size.
  std::map<uint64_t, const Identity*> first_of_run;
  for (const Process& process : processes_) {
    const Identity& identity = process.identity();
    const Identity*& first = first_of_run[identity.run];
    if (first == nullptr || (first->rank < 0 && identity.rank >= 0) ||
        (identity.is_child < first->is_child && identity.rank >= first->rank)) {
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
  }
  losses["processes without a file"] = unrecorded_;
  std::erase_if(losses, [](const auto& loss) { return loss.second == 0; });
  return losses;
}

} // namespace recscope::recording
