#include "recording/file_copy.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "recording/checksum.h"

namespace recscope::recording {
namespace {

[[noreturn]] void throwUnreadable() {
  throw FormatError(
      "cannot be read: " + std::generic_category().message(errno));
}

// Copies the parts of a file, and sums those that contents_checksum covers.
class Source {
 public:
  explicit Source(const Descriptor& file) : file_(file) {}

  template <typename T>
  std::vector<T> peek(size_t offset, size_t count) const {
    std::vector<T> items(count);
    const auto bytes = static_cast<ssize_t>(count * sizeof(T));
    const ssize_t got =
        pread(file_.get(), items.data(), bytes, static_cast<off_t>(offset));
    if (got < 0) {
      throwUnreadable();
    }
    if (got != bytes) {
      throw FormatError("is truncated");
    }
    return items;
  }

  template <typename T>
  std::vector<T> read(size_t offset, size_t count) {
    auto items = peek<T>(offset, count);
    checksum_.add(std::span<const T>(items));
    return items;
  }

  uint64_t checksum() const {
    return checksum_.value();
  }

 private:
  const Descriptor& file_;
  Checksum checksum_;
};

std::vector<Chunk> readBlocks(Source& source, uint64_t since_ns) {
  constexpr size_t kHeaders = offsetof(File, block_headers);
  const auto before = source.read<BlockHeader>(kHeaders, kNumBlocks);
  std::vector<Chunk> blocks(kNumBlocks);
  for (size_t i = 0; i < kNumBlocks; ++i) {
    requireIntact(before[i].state.bytes <= kBlockBytes, "events");
    if (before[i].state.bytes != 0 && before[i].last_end_ns >= since_ns) {
      blocks[i].bytes = source.read<char>(
          offsetof(File, blocks) + (i * kBlockBytes), before[i].state.bytes);
    }
  }
  const auto after = source.peek<BlockHeader>(kHeaders, kNumBlocks);
  for (size_t i = 0; i < kNumBlocks; ++i) {
    blocks[i].pid = after[i].pid;
    if (before[i].state.serial != after[i].state.serial) {
      blocks[i].bytes.clear();
    }
  }
  return blocks;
}

std::vector<OpenSlot> readOpen(Source& source, const Header& header) {
  constexpr size_t kSlots = offsetof(File, open_slots);
  // The copy in the middle is whole if those around it have the same start.
  const auto before = source.peek<OpenSlot>(kSlots, header.num_open_slots);
  const auto slots = source.read<OpenSlot>(kSlots, header.num_open_slots);
  const auto after = source.peek<OpenSlot>(kSlots, header.num_open_slots);
  std::vector<OpenSlot> open;
  for (size_t i = 0; i < slots.size(); ++i) {
    const uint64_t start_ns = slots[i].record.start_ns;
    if (start_ns != 0 && start_ns == before[i].record.start_ns &&
        start_ns == after[i].record.start_ns) {
      open.push_back(slots[i]);
    }
  }
  return open;
}

std::vector<Chunk> readKept(Source& source, uint32_t num_kept) {
  std::vector<Chunk> kept;
  for (uint32_t i = 0; i < num_kept; ++i) {
    const size_t offset = fileBytes(i);
    const auto serial = source.read<uint64_t>(offset, 1)[0];
    const auto sizes = source.read<uint32_t>(offset + offsetof(Kept, bytes), 2);
    requireIntact(sizes[0] <= kKeptBytes, "slowest scopes");
    auto records =
        source.read<char>(offset + offsetof(Kept, records), sizes[0]);
    if (serial != 0 && serial == source.peek<uint64_t>(offset, 1)[0]) {
      kept.push_back({std::move(records), sizes[1]});
    }
  }
  return kept;
}

} // namespace

Descriptor openToRead(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) {
    throwUnreadable();
  }
  return file;
}

Header readHeader(const Descriptor& file) {
  struct stat status{};
  fstat(file.get(), &status);
  const auto size = static_cast<size_t>(status.st_size);
  const Source source(file);
  const auto start = source.peek<char>(0, std::min(size, kMagic.size()));
  if (!std::equal(start.begin(), start.end(), kMagic.begin())) {
    throw FormatError("is not a recording");
  }
  const auto version = source.peek<uint32_t>(kMagic.size(), 1)[0];
  if (version > kVersion) {
    throw FormatError(
        "has format version " + std::to_string(version) +
        ", and this recscope reads up to " + std::to_string(kVersion) +
        ": upgrade recscope");
  }
  auto header = source.peek<Header>(0, 1)[0];
  requireIntact(
      header.identity_checksum == checksumOf(header.identity) &&
          header.identity.num_kept <= kNumKept && header.num_paths >= 1 &&
          header.num_paths <= kMaxPaths && header.text_bytes <= kTextBytes &&
          header.num_cells <= kMaxCells && header.num_octaves <= kMaxOctaves &&
          header.num_open_slots <= kMaxOpenScopes,
      "header");
  if (size < fileBytes(header.identity.num_kept)) {
    throw FormatError("is truncated");
  }
  if (header.membership.world_size != 0) {
    header.identity.rank = header.membership.rank;
    header.identity.world_size = header.membership.world_size;
  }
  return header;
}

std::vector<Chunk> copyBlocks(const Descriptor& file, uint64_t since_ns) {
  Source source(file);
  return readBlocks(source, since_ns);
}

// The order makes it consistent.
FileCopy::FileCopy(const Descriptor& file) : header(readHeader(file)) {
  Source source(file);
  source.read<uint64_t>(offsetof(Header, losses), header.losses.size());
  if (header.identity.version >= 2) {
    source.read<Membership>(offsetof(Header, membership), 1);
  }
  open = readOpen(source, header);
  // Counts before buckets, so that the buckets of a live file are not short.
  cells = source.read<Cell>(offsetof(File, cells), header.num_cells);
  octaves = source.read<Octave>(
      offsetof(File, octaves), readHeader(file).num_octaves);
  blocks = readBlocks(source, 0);
  kept = readKept(source, header.identity.num_kept);
  // Last, so that they include every path that the rest refers to.
  paths =
      source.read<PathEntry>(offsetof(File, paths), readHeader(file).num_paths);
  // Read after num_paths, so that it covers the names of them all.
  text = source.read<char>(offsetof(File, text), readHeader(file).text_bytes);
  checksum = source.checksum();
}

} // namespace recscope::recording
