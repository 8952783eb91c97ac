// What a Lane does for every scope, where the recorder can inline it.
#pragma once

#include "recording/write/lane.h"

namespace recscope::recording {
namespace detail {

template <typename Word>
uint64_t wordAt(const char* bytes) {
  Word word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

// Calls `visit(read, offset)` for words that together cover a name of `size`
// bytes. Names are short, so a call of memcmp would cost more than the
// comparison itself.
template <typename Visit>
[[gnu::always_inline]] inline void forEachWord(size_t size, Visit visit) {
  if (size >= sizeof(uint64_t)) {
    for (size_t at = 0; at + sizeof(uint64_t) < size; at += sizeof(uint64_t)) {
      visit(&wordAt<uint64_t>, at);
    }
    visit(&wordAt<uint64_t>, size - sizeof(uint64_t));
  } else if (size >= sizeof(uint32_t)) {
    visit(&wordAt<uint32_t>, 0);
    visit(&wordAt<uint32_t>, size - sizeof(uint32_t));
  } else {
    for (size_t at = 0; at < size; ++at) {
      visit(&wordAt<uint8_t>, at);
    }
  }
}

[[gnu::always_inline]] inline size_t hashOf(
    PathId parent,
    std::string_view name) {
  uint64_t hash = uint64_t{parent} << 32U;
  forEachWord(name.size(), [&](auto read, size_t at) {
    hash = (std::rotl(hash, 23) ^ read(&name[at])) * 0x9e3779b97f4a7c15;
  });
  return hash >> 40U;
}

[[gnu::always_inline]] inline bool isSame(
    std::string_view a,
    std::string_view b) {
  if (a.size() != b.size()) {
    return false;
  }
  uint64_t difference = 0;
  forEachWord(a.size(), [&](auto read, size_t at) {
    difference |= read(&a[at]) ^ read(&b[at]);
  });
  return difference == 0;
}

[[gnu::always_inline]] inline bool
matches(const Site& site, PathId parent, std::string_view name, PathKind kind) {
  return site.parent == parent && site.kind == kind && isSame(site.name, name);
}

[[gnu::always_inline]] inline void fetchStatistics(const Site& site) {
  __builtin_prefetch(site.cell, /*for writing*/ 1);
  // The cache lines on either side of the last bucket cover durations that
  // differ from it by about a fifth.
  const auto bucket = reinterpret_cast<uintptr_t>(site.last_bucket);
  for (const uintptr_t line : {bucket - 64, bucket, bucket + 64}) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may be outside any object
    __builtin_prefetch(reinterpret_cast<void*>(line), /*for writing*/ 1);
  }
}

} // namespace detail

[[gnu::always_inline]] inline Site**
Lane::probe(PathId parent, std::string_view name, PathKind kind) {
  for (size_t at = detail::hashOf(parent, name);; ++at) {
    Site** slot = &by_name_[at & (by_name_.size() - 1)];
    if (*slot == nullptr || detail::matches(**slot, parent, name, kind)) {
      return slot;
    }
  }
}

// Finds the same site as probe, but first tries the one that followed
// last_site_ the previous time.
[[gnu::always_inline]] inline Site*
Lane::predict(PathId parent, std::string_view name, PathKind kind) {
  Site* site = last_site_ != nullptr ? last_site_->successor : nullptr;
  if (site == nullptr || !detail::matches(*site, parent, name, kind)) {
    site = *probe(parent, name, kind);
    if (last_site_ != nullptr) {
      last_site_->successor = site;
    }
  }
  if (site != nullptr) {
    __builtin_prefetch(site->successor);
    // `octaves` begins the site's second cache line.
    __builtin_prefetch(site->octaves.data());
  }
  return last_site_ = site;
}

[[gnu::always_inline]] inline void Lane::prepare(
    Opened& scope,
    PathId parent,
    std::string_view name,
    PathKind kind,
    const std::string_view* args) {
  scope.text.clear();
  scope.record.name_bytes = 0;
  scope.record.has_idle_time = 0;
  scope.record.args_bytes = Record::kNoArgs;
  scope.site = predict(parent, name, kind);
  if (scope.site == nullptr || args != nullptr) [[unlikely]] {
    prepareSlowly(scope, parent, name, kind, args);
  }
  scope.record.path = scope.site->path;
  if (!scope.site->is_shared) {
    detail::fetchStatistics(*scope.site);
  }
}

inline void Lane::noteClass(Opened& scope, std::string_view name) {
  Site& site = *scope.site;
  if (!site.has_no_one_class && !detail::isSame(site.module_class, name))
      [[unlikely]] {
    noteClassSlowly(site, name);
  }
}

[[gnu::always_inline]] inline void Lane::open(
    Opened& scope,
    uint64_t start_ns) {
  scope.record.start_ns = start_ns;
  if (num_spare_slots_ == 0) [[unlikely]] {
    scope.slot = store_.takeOpenSlot();
    if (scope.slot == nullptr) {
      store_.count(Loss::OpenScopesHidden);
      return;
    }
  } else {
    scope.slot = spare_slots_[--num_spare_slots_];
  }
  Record& shown = scope.slot->record;
  shown.tid = scope.record.tid;
  shown.task = scope.record.task;
  shown.path = scope.record.path;
  shown.name_bytes = scope.record.name_bytes;
  shown.has_idle_time = 0;
  shown.args_bytes = scope.record.args_bytes;
  if (!scope.text.empty()) {
    scope.text.copy(scope.slot->text.data(), scope.text.size());
  }
  publish(shown.start_ns, start_ns);
}

[[gnu::always_inline]] inline void Lane::append(
    const Record& record,
    uint64_t end_ns,
    std::string_view text,
    uint32_t pid) {
  const uint32_t size = record.size();
  if (block_ == nullptr || block_->state.bytes + size > kBlockBytes ||
      block_->pid != pid) [[unlikely]] {
    if (!nextBlock(pid)) {
      store_.count(Loss::EventsDropped);
      return;
    }
  }
  BlockState state = block_->state;
  char* out = block_bytes_ + state.bytes;
  writeRecord(out, record, text);
  // The end is written directly and not through `record`, because a 16-byte
  // load that spans a fresh store stalls the CPU.
  std::memcpy(out + offsetof(Record, end_ns), &end_ns, sizeof(end_ns));
  __builtin_prefetch(out + 256, /*for writing*/ 1);
  block_->last_end_ns = std::max(block_->last_end_ns, end_ns);
  state.bytes += size;
  ++state.count;
  publish(block_->state, state);
}

// NOLINTNEXTLINE(misc-no-recursion): one level deep
inline void Lane::addToBucket(Site& site, uint32_t bucket, uint64_t number) {
  uint16_t& index = site.octaves[bucket / kBucketsPerOctave];
  if (index == 0) [[unlikely]] {
    const Octave* taken = store_.takeOctave(
        site.path, bucket / kBucketsPerOctave, site.is_shared);
    if (taken == nullptr) {
      addToSharedBucket(site, bucket, number);
      return;
    }
    index = static_cast<uint16_t>(taken - octaves_ + 1);
  }
  site.last_bucket = &octaves_[index - 1].counts[bucket % kBucketsPerOctave];
  *site.last_bucket += number;
}

[[gnu::always_inline]] inline void
Lane::addDuration(Site& site, uint64_t ns, uint64_t self_ns) {
  addToBucket(site, bucketOf(ns), 1);
  Cell& cell = *site.cell;
  cell.total_ns += ns;
  cell.self_ns += self_ns;
  cell.min_ns = std::min(cell.min_ns, ns);
  cell.max_ns = std::max(cell.max_ns, ns);
  publish(cell.count, cell.count + 1);
}

[[gnu::always_inline]] inline bool Lane::close(
    Opened& scope,
    uint64_t end_ns,
    uint64_t self_ns,
    uint64_t idle_ns) {
  if (idle_ns != 0) [[unlikely]] {
    noteIdleTime(scope, idle_ns);
  }
  if (scope.site->kind == PathKind::Operator && last_site_ != nullptr &&
      last_site_->successor != nullptr) {
    // The next operator may be so short that its own prefetches would arrive
    // too late.
    __builtin_prefetch(last_site_->successor->name.data());
    detail::fetchStatistics(*last_site_->successor);
  }
  append(scope.record, end_ns, scope.text, pid_);
  if (scope.slot != nullptr) {
    retract(scope.slot->record.start_ns, 0);
    if (num_spare_slots_ < kMaxSpareSlots) {
      spare_slots_[num_spare_slots_++] = scope.slot;
    } else {
      store_.releaseOpenSlot(scope.slot);
    }
  }
  const uint64_t ns = end_ns - scope.record.start_ns - idle_ns;
  if (scope.site->is_shared || scope.site->keeps_slowest) [[unlikely]] {
    scope.record.end_ns = end_ns;
    return addSlowly(scope, ns, self_ns);
  }
  addDuration(*scope.site, ns, self_ns);
  return false;
}

} // namespace recscope::recording
