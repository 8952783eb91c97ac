#include "recording/publish/extent_writer.h"

#include "recording/format/checksum.h"

namespace recscope::recording {
namespace {

constexpr size_t kBufferBytes = 256U << 10U;

uint64_t checksumOfBytes(std::span<const char> bytes) {
  return Checksum().add(bytes).value();
}

std::span<const char> withoutTrailingZeros(std::span<const char> bytes) {
  static constexpr std::array<char, 64> kZeros{};
  for (const size_t stride : {kZeros.size(), sizeof(uint64_t)}) {
    while (bytes.size() >= stride &&
           std::memcmp(bytes.last(stride).data(), kZeros.data(), stride) == 0) {
      bytes = bytes.first(bytes.size() - stride);
    }
  }
  return bytes;
}

Extent extentFor(size_t offset, std::span<const char> part) {
  return {
      .offset = static_cast<uint32_t>(offset),
      .bytes = static_cast<uint32_t>(part.size()),
      .checksum = checksumOfBytes(part)};
}

} // namespace

ExtentWriter::ExtentWriter(
    const Descriptor& file,
    std::filesystem::path path,
    const Options& options)
    : file_(file),
      path_(std::move(path)),
      options_(options),
      old_size_(file.status().st_size) {
  pending_.reserve(kBufferBytes + kMaxExtentBytes);
  if (old_size_ != 0) {
    old_ = readExtentTable(std::bind_front(&ExtentWriter::read, this))
               .value_or(ExtentTable());
  }
  findGaps();
  if (options.checks_stored) {
    dropDamaged();
  }
  if (old_.commit.serial == 0) {
    Preamble blank{.magic = kMagic, .version = kVersion};
    const auto bytes = writableBytesOf(std::span(&blank, 1));
    pending_.assign(bytes.begin(), bytes.end());
  }
}

ExtentWriter::~ExtentWriter() {
  if (new_.commit.serial == 0 && file_.status().st_size > old_size_) {
    [[maybe_unused]] const int result = ftruncate(file_.get(), old_size_);
  }
}

bool ExtentWriter::read(uint64_t offset, std::span<char> out) const {
  return std::cmp_equal(
      pread(file_.get(), out.data(), out.size(), static_cast<off_t>(offset)),
      out.size());
}

void ExtentWriter::write(uint64_t offset, std::span<const char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(
        file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written <= 0) {
      throwFileError("cannot write a recording", path_);
    }
    offset += written;
    bytes = bytes.subspan(written);
  }
}

void ExtentWriter::findGaps() {
  const uint64_t table_at = old_.commit.table_at;
  std::vector<Gap> used = {
      {table_at, table_at + (old_.extents.size() * sizeof(Extent))}};
  for (const Extent& extent : old_.extents) {
    used.push_back({extent.stored_at, extent.stored_at + extent.bytes});
  }
  std::ranges::sort(used, {}, &Gap::start);
  uint64_t free_from = sizeof(Preamble);
  for (const auto& [start, end] : used) {
    if (start > free_from) {
      gaps_.push_back({free_from, start});
    }
    free_from = std::max(free_from, end);
  }
  gaps_.push_back({free_from, std::numeric_limits<uint64_t>::max()});
}

void ExtentWriter::dropDamaged() {
  const uint64_t end = old_.storedEnd();
  uint64_t window_at = 0;
  std::vector<char> window;
  std::ranges::sort(old_.extents, {}, &Extent::stored_at);
  const size_t dropped = std::erase_if(old_.extents, [&](const Extent& extent) {
    if (extent.stored_at + extent.bytes > window_at + window.size()) {
      window_at = extent.stored_at;
      window.assign(std::min<uint64_t>(kBufferBytes, end - window_at), 0);
      read(window_at, window);
    }
    return extent.checksum !=
        checksumOfBytes(
               std::span(window).subspan(
                   extent.stored_at - window_at, extent.bytes));
  });
  is_old_damaged_ = dropped != 0;
  std::ranges::sort(old_.extents, {}, &Extent::offset);
}

void ExtentWriter::flush() {
  write(pending_at_, pending_);
  pending_.clear();
}

// Queues `bytes` for the first gap that has room, and returns their offset in
// the file.
uint64_t ExtentWriter::store(std::span<const char> bytes) {
  Gap& gap = *std::ranges::find_if(gaps_, [&](const Gap& each) {
    return each.end - each.start >= bytes.size();
  });
  const uint64_t at = std::exchange(gap.start, gap.start + bytes.size());
  if (at != pending_at_ + pending_.size() || pending_.size() > kBufferBytes) {
    flush();
    pending_at_ = at;
  }
  pending_.insert(pending_.end(), bytes.begin(), bytes.end());
  return at;
}

void ExtentWriter::put(size_t offset, std::span<const char> bytes) {
  for (size_t at = 0; at < bytes.size(); at += kMaxExtentBytes) {
    const auto part = withoutTrailingZeros(bytes.subspan(
        at, std::min<size_t>(kMaxExtentBytes, bytes.size() - at)));
    if (part.empty()) {
      continue;
    }
    Extent extent = extentFor(offset + at, part);
    const Extent* old = findStored(extent);
    extent.stored_at = old != nullptr ? old->stored_at : store(part);
    new_.extents.push_back(extent);
  }
}

// Returns the extent of the last commit that has the same contents and may stay
// where it is, or null.
const Extent* ExtentWriter::findStored(const Extent& extent) const {
  const auto old = std::ranges::lower_bound(
      old_.extents, extent.offset, {}, &Extent::offset);
  const bool is_stored = old != old_.extents.end() &&
      old->offset == extent.offset && old->bytes == extent.bytes &&
      old->checksum == extent.checksum &&
      old->stored_at + old->bytes <= options_.moves_from;
  return is_stored ? &*old : nullptr;
}

bool ExtentWriter::hasStored(size_t offset, std::span<const char> bytes) const {
  return findStored(extentFor(offset, withoutTrailingZeros(bytes))) != nullptr;
}

bool ExtentWriter::keep(size_t offset, size_t bytes) {
  const auto firstFrom = [&](size_t at) {
    return std::ranges::lower_bound(old_.extents, at, {}, &Extent::offset);
  };
  const std::span kept(firstFrom(offset), firstFrom(offset + bytes));
  if (is_old_damaged_ || !std::ranges::all_of(kept, [&](const Extent& each) {
        return findStored(each) != nullptr;
      })) {
    return false;
  }
  new_.extents.insert(new_.extents.end(), kept.begin(), kept.end());
  return true;
}

void ExtentWriter::takeBack(size_t offset, size_t bytes) {
  std::erase_if(new_.extents, [&](const Extent& each) {
    return each.offset >= offset && each.offset < offset + bytes;
  });
}

const ExtentTable& ExtentWriter::commit(uint32_t image_bytes, bool is_last) {
  std::ranges::sort(new_.extents, {}, &Extent::offset);
  const uint64_t table_at = store(writableBytesOf(std::span(new_.extents)));
  flush();
  // The commit must not reach the disk before its extents do, or a crash of the
  // host would leave neither the old state nor the new. The last commit skips
  // fdatasync, so that the job's exit does not wait for it. It closes a copy of
  // the descriptor instead, which is enough to order the writes for readers on
  // other hosts.
  if (old_.commit.serial != 0 &&
      (is_last ? close(dup(file_.get())) : fdatasync(file_.get())) != 0 &&
      (errno == ENOSPC || errno == EDQUOT || errno == EIO)) {
    throwFileError("cannot write a recording", path_);
  }
  new_.commit = {
      .serial = old_.commit.serial + 1,
      .table_at = table_at,
      .num_extents = static_cast<uint32_t>(new_.extents.size()),
      .image_bytes = image_bytes};
  new_.commit.checksum = new_.checksum();
  // The previous commit stays in its slot, so that it survives a torn write.
  Preamble preamble{.magic = kMagic, .version = kVersion};
  preamble.commits[old_.commit.serial % 2] = is_last ? Commit{} : old_.commit;
  preamble.commits[new_.commit.serial % 2] = new_.commit;
  write(0, writableBytesOf(std::span(&preamble, 1)));
  if (const auto end = static_cast<off_t>(new_.storedEnd());
      is_last && end < old_size_) {
    [[maybe_unused]] const int result = ftruncate(file_.get(), end);
  }
  return new_;
}

} // namespace recscope::recording
