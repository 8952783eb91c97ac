// Copies the sections of a file in the order that keeps a live one consistent.
// Every function here may throw FormatError.
#pragma once

#include <functional>
#include <optional>

#include "recording/format/checksum.h"
#include "recording/format/collectives.h"
#include "recording/format/memory.h"
#include "recording/read/header.h"

namespace recscope::recording {

/// Copies from an image's sections. A file older than version 4 has checksums
/// of whole sections, so for such a file it also computes those of what it
/// copies.
class SectionReader {
 public:
  SectionReader(const Source& source, const Header& header)
      : source_(source), header_(header) {}

  bool has(SectionKind kind) const {
    return findSection(header_, kind) != nullptr;
  }

  /// Copies `count` items from the offset `at` of the section. Unlike `read`,
  /// it leaves them out of the checksum.
  template <typename T>
  std::vector<T> peek(SectionKind kind, size_t count, size_t at = 0) const {
    const Section* section = findSection(header_, kind);
    requireIntact(
        section != nullptr && at + (count * sizeof(T)) <= section->bytes,
        "sections");
    return source_.copy<T>(section->offset + at, count);
  }

  template <typename T>
  std::vector<T> read(SectionKind kind, size_t count, size_t at = 0) {
    auto items = peek<T>(kind, count, at);
    sum(kind, std::span<const T>(items));
    return items;
  }

  template <typename T>
  void sum(SectionKind kind, std::span<const T> items) {
    if (header_.identity.version >= 4) {
      return;
    }
    // Before version 3, one checksum covered the whole file.
    const size_t index =
        header_.identity.version < 3 ? 0 : static_cast<size_t>(kind);
    auto& checksum = sums_[index];
    checksum = checksum.value_or(Checksum()).add(items);
  }

  /// Throws unless each section that was read has the checksum that the header
  /// of the stopped recording gives for it.
  void verify(const Header& stopped) const;

 private:
  static constexpr auto kKinds = static_cast<size_t>(SectionKind::Unknown);

  const Source& source_;
  const Header& header_;
  std::array<std::optional<Checksum>, kKinds> sums_;
};

/// Which events a file held at one moment. They can be fetched later.
struct EventIndex {
  struct Block {
    size_t number;
    BlockState state;
    uint64_t last_end_ns;
    uint32_t pid;
  };

  EventIndex() = default;
  EventIndex(SectionReader& sections, uint32_t num_kept);

  std::vector<Block> blocks; // Empty blocks are left out.
  std::vector<Kept::Head> kept;
};

/// Records back to back, as a block or a kept scope holds them.
struct Chunk {
  std::vector<char> bytes;
  uint32_t pid = 0;
  bool is_kept = false;
};

using ChunkVisitor = std::function<void(const Chunk&)>;

/// Returns nothing if the writer has reused the block since it was indexed.
std::optional<Chunk> copyBlock(
    SectionReader& sections,
    const EventIndex::Block& block);

/// Copies at most `limit` bytes of a kept scope. Returns nothing if its place
/// is empty, or the writer has replaced it since it was indexed.
std::optional<Chunk> copyKept(
    SectionReader& sections,
    const EventIndex& index,
    size_t number,
    size_t limit = kKeptBytes);

/// Visits the blocks that have a record which ended at or after `since_ns`, and
/// then the kept scopes. Returns how many of those events and kept scopes the
/// writer has replaced since they were indexed.
uint64_t visitChunks(
    SectionReader& sections,
    const EventIndex& index,
    uint64_t since_ns,
    const ChunkVisitor& visit);

/// The small sections that need no decoding. What a file lacks stays empty.
struct Vitals {
  Pulse pulse{};
  Life life{};
  bool has_steps = false;
  std::vector<Renumbering> renumberings;
  Waiting waiting{};
  std::vector<GroupRecord> groups;
  Pressure pressure{};
  MemoryByPath::Head memory{};
  std::vector<PathMemory> path_memory;
};

/// The used part of each section that Contents is decoded from. Only the sizes
/// have been checked.
struct FileCopy : Vitals {
  /// With `visit`, it also reads the events, so that the checksums cover them.
  FileCopy(
      const Source& source,
      const Header& header,
      SectionReader& sections,
      const ChunkVisitor& visit);

  std::vector<OpenSlot> open;
  std::vector<Cell> cells;
  std::vector<Octave> octaves;
  EventIndex index;
  std::vector<PathEntry> paths;
  std::vector<ModuleClass> module_classes; // Empty before version 3.
  std::vector<char> text;
};

} // namespace recscope::recording
