#include "recording/read/choice.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "recording/read/header.h"

namespace recscope::recording {
namespace {

namespace fs = std::filesystem;

struct Candidate {
  Choice::File file;
  Identity identity;
  uint64_t checksum;
  Role role;
  uint32_t attempt;
};

// With `may_descend`, a directory that has none stands for those inside it,
// which is how the directories of several hosts are copied together.
// NOLINTNEXTLINE(misc-no-recursion): one level deep
std::vector<fs::path> filesIn(const fs::path& directory, bool may_descend) {
  std::vector<fs::path> files;
  std::vector<fs::path> directories;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(directory, error)) {
    // Copying from macOS leaves a hidden "._" twin beside each file.
    if (entry.path().filename().native().starts_with('.')) {
      continue;
    }
    if (std::error_code ignored; entry.is_directory(ignored)) {
      directories.push_back(entry.path());
    } else if (entry.path().extension() == kSuffix && entry.is_regular_file()) {
      files.push_back(entry.path());
    }
  }
  if (error && may_descend) {
    throwFileError("cannot read a recording", directory, error.value());
  }
  if (files.empty() && may_descend) {
    for (const fs::path& inner : directories) {
      std::ranges::move(filesIn(inner, false), std::back_inserter(files));
    }
  }
  std::ranges::sort(files);
  return files;
}

void markLaunchers(std::vector<Candidate>& all) {
  std::set<uint64_t> runs_with_ranks;
  for (const Candidate& each : all) {
    if (each.identity.is_child != 0 && each.role == Role::Rank) {
      runs_with_ranks.insert(each.identity.run);
    }
  }
  for (Candidate& each : all) {
    if (each.role == Role::Main &&
        runs_with_ranks.contains(each.identity.run)) {
      each.file.is_launcher = true;
      each.identity.rank = -1;
    }
  }
}

// Each host's launcher counts the restarts that it has seen, so the counts of
// the last attempt may differ. A launcher outlasts the attempts of its ranks.
std::set<uint32_t> keepOneAttempt(
    std::vector<Candidate>& all,
    std::optional<uint32_t> wanted) {
  const auto placeOf = [](const Candidate& each) {
    return std::pair(each.identity.host, each.identity.rank < 0);
  };
  std::map<decltype(placeOf(all[0])), uint32_t> last_of_host;
  std::map<int32_t, uint32_t> last_of_rank;
  std::pair<uint32_t, uint32_t> last; // The attempt, and its number of ranks.
  for (const Candidate& each : all) {
    if (each.attempt <= wanted.value_or(each.attempt)) {
      for (uint32_t* known :
           {&last_of_host[placeOf(each)], &last_of_rank[each.identity.rank]}) {
        *known = std::max(*known, each.attempt);
      }
      last = std::max(last, {each.attempt, each.identity.world_size});
    }
  }
  std::set<uint32_t> others;
  std::erase_if(all, [&](const Candidate& each) {
    const int32_t rank = each.identity.rank;
    const bool is_other = each.attempt != last_of_host[placeOf(each)] ||
        each.attempt != last_of_rank[rank] ||
        (each.attempt < last.first &&
         std::cmp_greater_equal(rank, last.second));
    if (is_other) {
      others.insert(each.attempt);
    }
    return is_other;
  });
  if (wanted && last.first != *wanted) {
    all.clear();
  }
  return others;
}

} // namespace

Choice chooseFiles(const fs::path& path, const RunOptions& options) {
  Choice choice;
  std::vector<Candidate> all;
  for (const fs::path& file :
       fs::is_regular_file(path) ? std::vector{path} : filesIn(path, true)) {
    try {
      const Header header = readHeader(Source(openToRead(file)));
      const Identity& identity = header.identity;
      if (std::cmp_greater_equal(
              identity.start_ns + identity.epoch_ns, options.since_unix_ns)) {
        all.push_back(
            {{file},
             identity,
             header.identity_checksum,
             header.role,
             header.attempt});
      }
    } catch (const FormatError& error) {
      choice.problems.push_back(file.string() + " " + error.what());
    }
  }
  markLaunchers(all);
  choice.other_attempts = keepOneAttempt(all, options.attempt);

  std::map<std::tuple<int32_t, bool, uint64_t, uint64_t>, Choice::File> chosen;
  for (const auto& [file, identity, checksum, role, attempt] : all) {
    const bool is_worker = identity.is_child != 0 && role != Role::Rank;
    if (options.rank.value_or(identity.rank) == identity.rank &&
        !chosen
             .try_emplace(
                 {identity.rank, is_worker, identity.start_ns, checksum}, file)
             .second) {
      choice.problems.push_back(
          file.path.string() + " is a copy of another file, and was left out");
    }
  }
  std::ranges::move(
      chosen | std::views::values, std::back_inserter(choice.files));
  return choice;
}

} // namespace recscope::recording
