#include "recording/read/choice.h"

#include <algorithm>
#include <map>

#include "recording/read/header.h"
#include "recording/read/lineage.h"

namespace recscope::recording {
namespace {

namespace fs = std::filesystem;

struct Candidate : Lineage {
  Entry entry;
  uint64_t checksum;
};

Header headerOf(const Entry& entry) {
  return entry.segment ? readRawHeader(Source(*entry.segment))
                       : readRawHeader(Source(openToRead(entry.file)));
}

std::vector<Candidate> candidatesIn(
    const fs::path& path,
    const RunOptions& options,
    std::vector<std::string>& problems) {
  std::vector<Candidate> all;
  std::set<std::pair<uint64_t, uint64_t>> seen;
  for (const Entry& entry : entriesIn(path)) {
    try {
      const Header header = headerOf(entry);
      const Identity& identity = header.identity;
      if (std::cmp_less(
              identity.start_ns + identity.epoch_ns, options.since_unix_ns)) {
        continue;
      }
      if (!seen.emplace(identity.start_ns, header.identity_checksum).second) {
        throw FormatError("is a copy of another file, and was left out");
      }
      all.push_back(
          {{identity,
            header.membership,
            header.role,
            header.attempt,
            header.origin},
           entry,
           header.identity_checksum});
    } catch (const FormatError& error) {
      problems.push_back(entry.file.string() + " " + error.what());
    }
  }
  std::vector<Lineage*> lineages;
  lineages.reserve(all.size());
  for (Candidate& each : all) {
    lineages.push_back(&each);
  }
  resolveLineages(lineages);
  return all;
}

// Removes the files of all attempts but the wanted or the last one, and returns
// the attempts that it removed. Each host's launcher counts only the restarts
// that it has seen, so the last attempt is found host by host. A process with
// no rank is judged apart from the ranks, since a launcher outlasts them.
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

ChosenFiles chooseFiles(const fs::path& path, const RunOptions& options) {
  ChosenFiles chosen;
  auto all = candidatesIn(path, options, chosen.problems);
  chosen.other_attempts = keepOneAttempt(all, options.attempt);

  std::ranges::sort(all, {}, [](const Candidate& each) {
    const Identity& identity = each.identity;
    const bool is_worker = identity.is_child != 0 && each.role != Role::Rank;
    return std::tuple(
        identity.rank, is_worker, identity.start_ns, each.checksum);
  });
  for (const Candidate& each : all) {
    const Identity& identity = each.identity;
    if (options.rank.value_or(identity.rank) == identity.rank) {
      chosen.files.push_back(
          {each.entry, {identity.rank, identity.world_size}, each.attempt});
    }
  }
  return chosen;
}

} // namespace recscope::recording
