#include "recording/lane.h"

#include "recording/names.h"
#include "recording/writer.h"

namespace recscope::recording {
namespace {

uint64_t wordAt(const char* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

size_t hashOf(PathId parent, std::string_view name) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  uint64_t hash = parent;
  if (name.size() < sizeof(uint64_t)) {
    for (const char c : name) {
      hash = std::rotl(hash, 8) ^ static_cast<uint8_t>(c);
    }
  } else {
    for (size_t at = 0; at + sizeof(uint64_t) < name.size();
         at += sizeof(uint64_t)) {
      hash = std::rotl((hash ^ wordAt(&name[at])) * kOdd, 32);
    }
    hash ^= wordAt(&name[name.size() - sizeof(uint64_t)]);
  }
  return ((hash ^ (hash >> 32U)) * kOdd) >> 32U;
}

} // namespace

Lane::Lane(Writer& writer, bool is_shared)
    : writer_(writer),
      store_(writer.store()),
      pid_(store_.file().header.identity.pid),
      is_shared_(is_shared),
      by_name_(16) {}

inline Site** Lane::probe(PathId parent, std::string_view name, PathKind kind) {
  for (size_t at = hashOf(parent, name);; ++at) {
    Site** slot = &by_name_[at & (by_name_.size() - 1)];
    const Site* site = *slot;
    if (site == nullptr ||
        (site->parent == parent && site->kind == kind && site->name == name)) {
      return slot;
    }
  }
}

void Lane::index(Site* site) {
  if (2 * by_path_.size() < by_name_.size()) {
    *probe(site->parent, site->name, site->kind) = site;
    return;
  }
  by_name_.assign(2 * by_name_.size(), nullptr);
  for (auto& [path, each] : by_path_) {
    if (path != kRootPath) {
      *probe(each.parent, each.name, each.kind) = &each;
    }
  }
}

Site* Lane::siteOf(PathId path) { // NOLINT(misc-no-recursion): one level deep
  if (const auto known = by_path_.find(path); known != by_path_.end()) {
    return &known->second;
  }
  Cell* cell = store_.takeCell(path, is_shared_);
  if (cell == nullptr) {
    const std::scoped_lock lock(writer_.sharedLaneMutex());
    return writer_.sharedLane().siteOf(path);
  }
  const PathTable& paths = writer_.paths();
  const PathEntry& entry = paths.entry(path);
  Site& site = by_path_[path] = {
      .name = paths.nameOf(path),
      .path = path,
      .parent = entry.parent,
      .kind = entry.kind,
      .is_shared = is_shared_,
      .keeps_slowest = writer_.slowest().wants(paths.nameOf(path)),
      .cell = cell};
  if (path != kRootPath) {
    index(&site);
  }
  return &site;
}

Site* Lane::resolve(PathId parent, std::string_view name, PathKind kind) {
  Site* site = nullptr;
  if (const auto family =
          kind == PathKind::Scope ? familyOf(name) : std::nullopt) {
    site = *probe(parent, *family, PathKind::Family);
  }
  if (site == nullptr) {
    site = siteOf(writer_.paths().intern(parent, name, kind));
  }
  if (site->name != name) {
    store_.count(
        site->kind == PathKind::Family ? Loss::NamesFolded
                                       : Loss::PathsOverflowed);
  }
  return site;
}

void Lane::prepare(
    Opened& scope,
    PathId parent,
    std::string_view name,
    PathKind kind,
    std::optional<std::string_view> args) {
  if (name.size() > kMaxNameBytes) [[unlikely]] {
    name = cutAtCharacter(name, kMaxNameBytes);
    store_.count(Loss::NamesCut);
  }
  scope.text.clear();
  scope.site = *probe(parent, name, kind);
  if (scope.site == nullptr) [[unlikely]] {
    scope.site = resolve(parent, name, kind);
    if (scope.site->name != name) {
      scope.text = name;
    }
  }
  scope.record.path = scope.site->path;
  scope.record.name_bytes = static_cast<uint16_t>(scope.text.size());
  scope.record.args_bytes = Record::kNoArgs;
  if (args) [[unlikely]] {
    const auto kept = cutAtCharacter(*args, kMaxArgsBytes);
    if (kept.size() < args->size()) {
      store_.count(Loss::ArgsCut);
    }
    scope.text += kept;
    scope.record.args_bytes = static_cast<uint16_t>(kept.size());
  }
}

void Lane::open(Opened& scope, uint64_t start_ns) {
  scope.record.start_ns = start_ns;
  if (free_slots_.empty()) [[unlikely]] {
    scope.slot = store_.takeOpenSlot();
    if (scope.slot == nullptr) {
      store_.count(Loss::OpenScopesHidden);
      return;
    }
  } else {
    scope.slot = free_slots_.back();
    free_slots_.pop_back();
  }
  Record& shown = scope.slot->record;
  shown.tid = scope.record.tid;
  shown.task = scope.record.task;
  shown.path = scope.record.path;
  shown.name_bytes = scope.record.name_bytes;
  shown.args_bytes = scope.record.args_bytes;
  if (!scope.text.empty()) {
    scope.text.copy(scope.slot->text.data(), scope.text.size());
  }
  publish(shown.start_ns, start_ns);
}

void Lane::close(Opened& scope, uint64_t end_ns, uint64_t self_ns) {
  scope.record.end_ns = end_ns;
  append(scope.record, scope.text, pid_);
  if (scope.slot != nullptr) {
    retract(scope.slot->record.start_ns, 0);
    free_slots_.push_back(scope.slot);
  }
  addDuration(*scope.site, end_ns - scope.record.start_ns, self_ns);
  if (scope.site->keeps_slowest) [[unlikely]] {
    writer_.slowest().offer(scope.record, scope.text);
  }
}

std::unique_lock<std::mutex> Lane::lockIfShared(const Site& site) {
  return site.is_shared ? std::unique_lock(writer_.sharedLaneMutex())
                        : std::unique_lock<std::mutex>();
}

inline void Lane::addToBucket(Site& site, uint32_t bucket, uint64_t number) {
  auto& octaves = store_.file().octaves;
  uint16_t& index = site.octaves[bucket / kBucketsPerOctave];
  if (index == 0) [[unlikely]] {
    const Octave* taken =
        store_.takeOctave(site.path, bucket / kBucketsPerOctave);
    if (taken == nullptr) {
      store_.count(Loss::PercentilesDropped, number);
      return;
    }
    index = static_cast<uint16_t>(taken - octaves.data() + 1);
  }
  octaves[index - 1].counts[bucket % kBucketsPerOctave] += number;
}

void Lane::addDuration(Site& site, uint64_t ns, uint64_t self_ns) {
  const auto lock = lockIfShared(site);
  addToBucket(site, bucketOf(ns), 1);
  Cell& cell = *site.cell;
  cell.total_ns += ns;
  cell.self_ns += self_ns;
  cell.min_ns = std::min(cell.min_ns, ns);
  cell.max_ns = std::max(cell.max_ns, ns);
  publish(cell.count, cell.count + 1);
}

void Lane::addBackward(PathId path, uint64_t ns) {
  const Site& site = *siteOf(path);
  const auto lock = lockIfShared(site);
  site.cell->backward_ns += ns;
}

void Lane::addTotals(PathId path, const Totals& totals) {
  Site& site = *siteOf(path);
  const auto lock = lockIfShared(site);
  for (const auto& [bucket, number] : totals.buckets) {
    addToBucket(site, bucket, number);
  }
  Cell& cell = *site.cell;
  cell.count += totals.count;
  cell.total_ns += totals.total_ns;
  cell.self_ns += totals.self_ns;
  cell.min_ns = std::min(cell.min_ns, totals.min_ns);
  cell.max_ns = std::max(cell.max_ns, totals.max_ns);
  cell.backward_ns += totals.backward_ns;
}

bool Lane::nextBlock(uint32_t pid) {
  store_.releaseBlock(previous_block_);
  previous_block_ = std::exchange(block_, store_.takeBlock(pid));
  block_bytes_ = block_ != nullptr ? store_.bytesOf(block_) : nullptr;
  return block_ != nullptr;
}

void Lane::releaseBlocks() {
  store_.releaseBlock(std::exchange(previous_block_, nullptr));
  store_.releaseBlock(std::exchange(block_, nullptr));
}

void Lane::append(const Record& record, std::string_view text, uint32_t pid) {
  const uint32_t size = record.size();
  if (block_ == nullptr || block_->state.bytes + size > kBlockBytes ||
      block_->pid != pid) [[unlikely]] {
    if (!nextBlock(pid)) {
      store_.count(Loss::EventsDropped);
      return;
    }
  }
  BlockState state = block_->state;
  writeRecord(block_bytes_ + state.bytes, record, text);
  block_->last_end_ns = std::max(block_->last_end_ns, record.end_ns);
  state.bytes += size;
  ++state.count;
  publish(block_->state, state);
}

std::pair<Record, std::string> encode(const Event& event) {
  const Record record{
      .start_ns = event.start_ns,
      .end_ns = event.end_ns,
      .tid = event.tid,
      .task = event.task,
      .path = event.path,
      .name_bytes = static_cast<uint16_t>(event.name.size()),
      .args_bytes = event.args ? static_cast<uint16_t>(event.args->size())
                               : Record::kNoArgs};
  return {record, event.name + event.args.value_or("")};
}

} // namespace recscope::recording
