#include "recording/write/lane.h"

#include "recording/format/names.h"
#include "recording/write/lane_inline.h"
#include "recording/write/writer.h"

namespace recscope::recording {

Lane::Lane(Writer& writer, bool is_shared)
    : writer_(writer),
      store_(writer.store()),
      octaves_(store_.file().octaves.data()),
      pid_(store_.file().header.identity.pid),
      is_shared_(is_shared),
      by_name_(16) {}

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
      .mark = entry.kind == PathKind::Scope || entry.kind == PathKind::Family
          ? markOf(paths.nameOf(path), writer_.stepName())
          : Mark::None,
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

void Lane::prepareSlowly(
    Opened& scope,
    PathId parent,
    std::string_view name,
    PathKind kind,
    const std::string_view* args) {
  if (name.size() > kMaxNameBytes) {
    name = cutAtCharacter(name, kMaxNameBytes);
    store_.count(Loss::NamesCut);
    scope.site = *probe(parent, name, kind);
  }
  if (scope.site == nullptr) {
    scope.site = resolve(parent, name, kind);
    if (scope.site->name != name) {
      scope.text = name;
      scope.record.name_bytes = static_cast<uint16_t>(name.size());
    }
  }
  if (args != nullptr) {
    const auto kept = cutAtCharacter(*args, kMaxArgsBytes);
    if (kept.size() < args->size()) {
      store_.count(Loss::ArgsCut);
    }
    scope.text += kept;
    scope.record.args_bytes = static_cast<uint16_t>(kept.size());
  }
}

void Lane::noteIdleTime(Opened& scope, uint64_t idle_ns) {
  scope.record.has_idle_time = 1;
  scope.text += bytesOf(idle_ns);
}

bool Lane::addSlowly(const Opened& scope, uint64_t ns, uint64_t self_ns) {
  const auto lock = lockIfShared(*scope.site);
  addDuration(*scope.site, ns, self_ns);
  return scope.site->keeps_slowest &&
      writer_.slowest().isSlowEnough(
          scope.record.end_ns - scope.record.start_ns);
}

void Lane::noteClassSlowly(Site& site, std::string_view name) {
  const auto stored = writer_.paths().noteModuleClass(
      site.path, cutAtCharacter(name, kMaxNameBytes));
  if (!site.is_shared) {
    site.module_class = stored.value_or("");
    site.has_no_one_class = !stored;
  }
}

std::unique_lock<std::mutex> Lane::lockIfShared(const Site& site) {
  return site.is_shared ? std::unique_lock(writer_.sharedLaneMutex())
                        : std::unique_lock<std::mutex>();
}

// Extends the block's last record to cover `nodes`, if that continues it. A
// scope's nodes run one after another, and with one record for them all, the
// backward pass takes about as much of the ring as the forward pass.
bool Lane::extendBackward(const Record& nodes, const Link& forward) {
  constexpr uint64_t kMaxGapNs = 100'000;
  if (block_ == nullptr || block_->state.serial != after_backward_.serial ||
      block_->state.bytes != after_backward_.bytes) {
    return false;
  }
  char* bytes = block_bytes_ + block_->state.bytes - nodes.size();
  auto& last = *reinterpret_cast<Record*>(bytes);
  if (last.path != nodes.path || last.tid != nodes.tid ||
      nodes.start_ns - last.end_ns > kMaxGapNs ||
      std::string_view(bytes + sizeof(Record), sizeof(Link)) !=
          bytesOf(forward)) {
    return false;
  }
  publish(last.end_ns, nodes.end_ns);
  block_->last_end_ns = std::max(block_->last_end_ns, nodes.end_ns);
  return true;
}

void Lane::addBackward(
    const Record& nodes,
    const Link& forward,
    bool is_rerun) {
  if (nodes.path != kRootPath && !extendBackward(nodes, forward)) {
    append(nodes, nodes.end_ns, bytesOf(forward), pid_);
    after_backward_ = block_ != nullptr ? block_->state : BlockState{};
  }
  const Site& site = *siteOf(nodes.path);
  const auto lock = lockIfShared(site);
  site.cell->backward_ns += nodes.end_ns - nodes.start_ns;
  site.cell->rerun_ns += is_rerun ? nodes.end_ns - nodes.start_ns : 0;
}

void Lane::addUnattributed(uint64_t ns) {
  root_site_ = root_site_ != nullptr ? root_site_ : siteOf(kRootPath);
  const auto lock = lockIfShared(*root_site_);
  root_site_->cell->backward_ns += ns;
}

void Lane::addKernel(
    PathId scope,
    std::string_view name,
    PathKind kind,
    Record work,
    const Link& launch) {
  const Site* site = *probe(scope, name, kind);
  const auto path = site != nullptr
      ? site->path
      : writer_.paths().internKernel(scope, name, kind);
  if (!path) {
    store_.count(Loss::GpuRecordsDropped);
    return;
  }
  store_.noteStart(work.start_ns);
  work.path = *path;
  work.args_bytes = sizeof(launch);
  append(work, work.end_ns, bytesOf(launch), pid_);
  const uint64_t ns = work.end_ns - work.start_ns;
  addTotals(
      *path,
      {.count = 1, .total_ns = ns, .self_ns = ns, .min_ns = ns, .max_ns = ns});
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
  cell.rerun_ns += totals.rerun_ns;
}

bool Lane::nextBlock(uint32_t pid) {
  store_.releaseBlock(previous_block_);
  previous_block_ = std::exchange(block_, store_.takeBlock(pid));
  block_bytes_ = block_ != nullptr ? store_.bytesOf(block_) : nullptr;
  return block_ != nullptr;
}

PathId Lane::pathUnder(PathId parent, const Site& site) {
  const Site* known = *probe(parent, site.name, site.kind);
  return (known != nullptr
              ? known
              : siteOf(writer_.paths().intern(parent, site.name, site.kind)))
      ->path;
}

const Site* Lane::knownScope(PathId parent, std::string_view name) {
  name = cutAtCharacter(name, kMaxNameBytes);
  if (const Site* site = *probe(parent, name, PathKind::Scope)) {
    return site;
  }
  const auto family = familyOf(name);
  return family ? *probe(parent, *family, PathKind::Family) : nullptr;
}

void Lane::noteScopeOfBackward(PathId parent, std::string_view name) {
  name = cutAtCharacter(name, kMaxNameBytes);
  Site& site = *siteOf(writer_.paths().intern(parent, name, PathKind::Scope));
  const auto lock = lockIfShared(site);
  site.is_of_backward = true;
}

std::optional<PathId> Lane::findScope(PathId parent, std::string_view name) {
  if (const Site* site = knownScope(parent, name)) {
    return site->path;
  }
  return writer_.paths().findScope(parent, cutAtCharacter(name, kMaxNameBytes));
}

// NOLINTNEXTLINE(misc-no-recursion): one level deep
void Lane::addToSharedBucket(
    const Site& site,
    uint32_t bucket,
    uint64_t number) {
  if (site.is_shared) {
    store_.count(Loss::PercentilesDropped, number);
    return;
  }
  const std::scoped_lock lock(writer_.sharedLaneMutex());
  addToBucket(*writer_.sharedLane().siteOf(site.path), bucket, number);
}

void Lane::trim() {
  while (num_spare_slots_ != 0) {
    store_.releaseOpenSlot(spare_slots_[--num_spare_slots_]);
  }
  store_.releaseBlock(std::exchange(previous_block_, nullptr));
  store_.releaseBlock(std::exchange(block_, nullptr));
}

std::pair<Record, std::string> encode(const Event& event) {
  const auto args = event.type == RecordType::Scope
      ? std::optional<std::string_view>(event.args)
      : bytesOf(event.link);
  const Record record{
      .start_ns = event.start_ns,
      .end_ns = event.end_ns,
      .tid = event.tid,
      .task = event.task,
      .path = event.path,
      .name_bytes = static_cast<uint16_t>(event.name.size()),
      .has_idle_time = static_cast<uint16_t>(event.idle_ns != 0 ? 1 : 0),
      .args_bytes =
          args ? static_cast<uint16_t>(args->size()) : Record::kNoArgs,
      .type = event.type};
  std::string text = event.name;
  text += args.value_or("");
  text += event.idle_ns != 0 ? bytesOf(event.idle_ns) : "";
  return {record, std::move(text)};
}

} // namespace recscope::recording
