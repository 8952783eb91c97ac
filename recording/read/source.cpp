#include "recording/read/source.h"

#include "recording/format/checksum.h"

namespace recscope::recording {

Source::Source(const Descriptor& file) : stored_(file) {
  open();
}

Source::Source(const HeldFile& file) : stored_(file) {
  open();
}

void Source::open() {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the constructors set it
  size_ = stored_->size();
  const auto start = copy<char>(0, std::min(size_, kMagic.size()));
  if (!std::equal(start.begin(), start.end(), kMagic.begin())) {
    throw FormatError("is not a recording");
  }
  const auto version = copy<uint32_t>(kMagic.size(), 1)[0];
  if (version > kVersion) {
    throw FormatError(
        "has format version " + std::to_string(version) +
        ", and this recscope reads up to " + std::to_string(kVersion) +
        ": upgrade recscope");
  }
  if (version < 4) {
    return;
  }
  if (!loadTable()) {
    const auto commits = copy<Preamble>(0, 1)[0].commits;
    const Commit& latest = std::ranges::max(commits, {}, &Commit::serial);
    const bool is_cut = latest.serial == 0 ||
        latest.table_at + (latest.num_extents * sizeof(Extent)) > size_;
    throw FormatError(is_cut ? "is truncated" : "is damaged (extents)");
  }
  size_ = table_.value_or(ExtentTable()).commit.image_bytes;
}

// Loads the file's table of extents. Returns whether it differs from the last.
bool Source::loadTable() const {
  auto table = readExtentTable([&](uint64_t offset, std::span<char> out) {
    return stored_ && stored_->read(offset, out);
  });
  if (!table || (table_ && table_->commit.checksum == table->commit.checksum)) {
    return false;
  }
  table_ = std::move(table);
  fetched_ = {};
  return true;
}

// Reads the first extent into buffer_, and with it the next ones that lie
// directly behind it in the file. Returns false if any fails its checksum.
bool Source::fetch(std::span<const Extent> extents) const {
  constexpr size_t kMostAtOnce = 64;
  const auto endOf = [](const Extent& of) { return of.stored_at + of.bytes; };
  size_t count = 1;
  while (count < std::min(extents.size(), kMostAtOnce) &&
         extents[count].stored_at == endOf(extents[count - 1])) {
    ++count;
  }
  fetched_ = {};
  const uint64_t start = extents[0].stored_at;
  buffer_.resize(endOf(extents[count - 1]) - start);
  const auto isIntact = [&](const Extent& extent) {
    const std::string_view bytes(
        &buffer_[extent.stored_at - start], extent.bytes);
    return Checksum().add(bytes).value() == extent.checksum;
  };
  if (!stored_ || !stored_->read(start, buffer_) ||
      !std::ranges::all_of(extents.first(count), isIntact)) {
    return false;
  }
  fetched_ = extents.first(count);
  return true;
}

// `out` must be zeroed, since the parts that no extent covers are not written.
bool Source::readExtents(size_t offset, std::span<char> out) const {
  const size_t end = offset + out.size();
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): its caller has checked
  const std::span<const Extent> all = table_->extents;
  const auto first = std::ranges::partition_point(all, [&](const Extent& each) {
    return each.offset + each.bytes <= offset;
  });
  const auto last = std::ranges::partition_point(
      all, [&](const Extent& each) { return each.offset < end; });
  for (auto extent = first; extent < last; ++extent) {
    const bool is_fetched = !fetched_.empty() && &*extent >= fetched_.data() &&
        &*extent <= &fetched_.back();
    if (!is_fetched && !fetch({extent, last})) {
      return false;
    }
    const size_t from = std::max<size_t>(offset, extent->offset);
    const size_t to = std::min<size_t>(end, extent->offset + extent->bytes);
    const size_t at = extent->stored_at - fetched_[0].stored_at;
    std::memcpy(
        out.data() + (from - offset),
        buffer_.data() + at + (from - extent->offset),
        to - from);
  }
  return true;
}

void Source::read(size_t offset, std::span<char> out) const {
  if (offset > size_ || out.size() > size_ - offset) {
    throw FormatError("is truncated");
  }
  if (out.empty()) {
    return;
  }
  if (!stored_) {
    copyLive(live_ + offset, out);
  } else if (!table_) {
    if (!stored_->read(offset, out)) {
      throw FormatError("is truncated");
    }
  } else {
    while (!readExtents(offset, out)) {
      requireIntact(loadTable(), "checksum");
      std::ranges::fill(out, 0);
    }
  }
}

} // namespace recscope::recording
