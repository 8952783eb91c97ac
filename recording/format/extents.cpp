#include "recording/format/extents.h"

#include "recording/format/checksum.h"

namespace recscope::recording {
namespace {

// With offsets below this limit, adding a size to one cannot overflow.
constexpr uint64_t kMaxFileBytes = uint64_t{1} << 40U;

bool isWellFormed(const ExtentTable& table) {
  uint64_t end = 0;
  for (const Extent& extent : table.extents) {
    if (extent.offset < end || extent.bytes == 0 ||
        extent.bytes > kMaxExtentBytes || extent.stored_at > kMaxFileBytes) {
      return false;
    }
    end = uint64_t{extent.offset} + extent.bytes;
  }
  return end <= table.commit.image_bytes;
}

} // namespace

uint64_t ExtentTable::checksum() const {
  return Checksum()
      .mix(commit.serial)
      .mix(commit.table_at)
      .mix(commit.num_extents)
      .mix(commit.image_bytes)
      .add(std::span(extents))
      .value();
}

uint64_t ExtentTable::storedEnd() const {
  uint64_t end = commit.table_at + (extents.size() * sizeof(Extent));
  for (const Extent& extent : extents) {
    end = std::max(end, extent.stored_at + extent.bytes);
  }
  return end;
}

std::optional<ExtentTable> readExtentTable(const ReadAt& read) {
  Preamble preamble{};
  if (!read(0, writableBytesOf(std::span(&preamble, 1))) ||
      preamble.magic != kMagic || preamble.version != kVersion) {
    return std::nullopt;
  }
  std::ranges::sort(preamble.commits, std::greater(), &Commit::serial);
  for (const Commit& commit : preamble.commits) {
    if (commit.serial == 0 || commit.num_extents > kMaxExtents ||
        commit.table_at > kMaxFileBytes) {
      continue;
    }
    ExtentTable table{commit, std::vector<Extent>(commit.num_extents)};
    char last = 0;
    if (read(commit.table_at, writableBytesOf(std::span(table.extents))) &&
        table.checksum() == commit.checksum && isWellFormed(table) &&
        read(table.storedEnd() - 1, {&last, 1})) {
      return table;
    }
  }
  return std::nullopt;
}

} // namespace recscope::recording
