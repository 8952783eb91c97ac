#include "recording/run.h"

#include <fcntl.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "recording/file_reader.h"
#include "recording/histogram.h"
#include "recording/names.h"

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
  std::ranges::sort(events, {}, [](const Event& event) {
    return std::tuple(event.start_ns, ~event.end_ns, event.tid, event.path);
  });
  if (!contents.kept.empty()) {
    events.erase(std::ranges::unique(events).begin(), events.end());
  }
}

// The smallest duration that `percent` of them do not exceed.
std::optional<uint64_t> percentile(const Totals& totals, uint64_t percent) {
  uint64_t counted = 0;
  for (const uint64_t number : totals.buckets | std::views::values) {
    counted += number;
  }
  if (counted < totals.count) {
    return std::nullopt;
  }
  const uint64_t rank = ((counted * percent) + 99) / 100;
  uint64_t below = 0;
  for (const auto& [bucket, number] : totals.buckets) {
    below += number;
    if (below >= rank) {
      return std::clamp(middleOf(bucket), totals.min_ns, totals.max_ns);
    }
  }
  return std::nullopt;
}

Run::Row rowOf(uint32_t node, const Totals& totals) {
  Run::Row row{
      .node = node,
      .count = totals.count,
      .total_ns = totals.total_ns,
      .self_ns = totals.self_ns};
  if (totals.count != 0) {
    row.min_ns = totals.min_ns;
    row.max_ns = totals.max_ns;
    row.p50_ns = percentile(totals, 50);
    row.p90_ns = percentile(totals, 90);
    row.p99_ns = percentile(totals, 99);
  }
  if (totals.backward_ns != 0) {
    row.backward_ns = totals.backward_ns;
  }
  return row;
}

} // namespace

Run::Run(const fs::path& path) : nodes_(1) {
  const auto files = filesOf(path);
  for (const fs::path& file : files) {
    read(file);
  }
  if (processes_.empty()) {
    std::string message =
        files.empty() ? path.string() + " holds no recording" : "";
    for (const std::string& problem : problems_) {
      message += (message.empty() ? "" : "; ") + problem;
    }
    throw FormatError(message);
  }
  std::ranges::stable_sort(processes_, {}, [](const Process& process) {
    const Identity& identity = process.contents.header.identity;
    return std::tuple(identity.rank, identity.is_child, identity.start_ns);
  });
  mergePaths();
  checkForMixedRuns(path);
}

void Run::read(const fs::path& file) {
  try {
    const Descriptor descriptor(open(file.c_str(), O_RDONLY | O_CLOEXEC));
    if (!descriptor) {
      throw FormatError(
          "cannot be read: " + std::generic_category().message(errno));
    }
    Contents contents = readContents(descriptor);
    const auto is_same = [&](const Process& process) {
      return process.contents.header.identity_checksum ==
          contents.header.identity_checksum;
    };
    if (std::ranges::any_of(processes_, is_same)) {
      throw FormatError("is a copy of another file, and was left out");
    }
    mergeKept(contents);
    processes_.push_back({.contents = std::move(contents)});
  } catch (const FormatError& error) {
    problems_.push_back(file.string() + " " + error.what());
  }
}

void Run::mergePaths() {
  // If any process folded a family, its first members join it everywhere.
  std::set<std::string> folded;
  for (const Process& process : processes_) {
    for (const Path& path : process.contents.paths) {
      if (path.kind == PathKind::Family) {
        folded.insert(path.name);
      }
    }
  }
  std::map<std::pair<uint32_t, std::string>, uint32_t> known;
  for (Process& process : processes_) {
    process.nodes = {0};
    nodes_[0].totals.backward_ns +=
        process.contents.paths[0].totals.backward_ns;
    for (const Path& path : std::span(process.contents.paths).subspan(1)) {
      const auto family =
          path.kind == PathKind::Scope ? familyOf(path.name) : std::nullopt;
      const std::string& name =
          family && folded.contains(*family) ? *family : path.name;
      const uint32_t parent = process.nodes[path.parent];
      const auto [entry, is_new] =
          known.try_emplace({parent, name}, nodes_.size());
      if (is_new) {
        nodes_.push_back(
            {.parent = parent,
             .name = name,
             .is_operator = path.kind == PathKind::Operator});
      }
      nodes_[entry->second].totals.add(path.totals);
      process.nodes.push_back(entry->second);
    }
  }
  for (const Node& node : std::views::reverse(nodes_)) {
    if (node.parent != 0) {
      nodes_[node.parent].totals.backward_ns += node.totals.backward_ns;
    }
  }
}

void Run::checkForMixedRuns(const fs::path& directory) {
  // Each rank of a job begins a recording of its own, and no rank does so
  // twice.
  std::map<uint64_t, const Identity*> first_of_run;
  for (const Process& process : processes_) {
    const Identity& identity = process.contents.header.identity;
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

std::vector<std::string_view> Run::pathOf(uint32_t node) const {
  if (node == 0) {
    return {kUnattributed};
  }
  std::vector<std::string_view> names;
  for (; node != 0; node = nodes_[node].parent) {
    names.push_back(nodes_[node].name);
  }
  std::ranges::reverse(names);
  return names;
}

std::vector<Run::Row> Run::stats() const {
  std::vector<std::vector<uint32_t>> children(nodes_.size());
  for (auto node = static_cast<uint32_t>(nodes_.size() - 1); node != 0;
       --node) {
    children[nodes_[node].parent].push_back(node);
  }
  std::vector<Row> rows;
  for (auto pending = children[0]; !pending.empty();) {
    const uint32_t node = pending.back();
    pending.pop_back();
    rows.push_back(rowOf(node, nodes_[node].totals));
    pending.insert(pending.end(), children[node].begin(), children[node].end());
  }
  if (nodes_[0].totals.backward_ns != 0) {
    rows.push_back(rowOf(0, nodes_[0].totals));
  }
  return rows;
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
