// Copies a file that may be changing, left by a crash, damaged or something
// else altogether. It uses pread, so not even truncation can crash it.
#pragma once

#include <stdexcept>
#include <vector>

#include "recording/format.h"
#include "recording/posix.h"

namespace recscope::recording {

/// Says what is wrong with a file, to follow its name: "is truncated".
struct FormatError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// All of these throw FormatError.

inline void requireIntact(bool condition, const char* part) {
  if (!condition) {
    throw FormatError(std::string("is damaged (") + part + ")");
  }
}

Descriptor openToRead(const std::filesystem::path& path);
Header readHeader(const Descriptor& file);

/// Records back to back, as a block or a kept scope holds them.
struct Chunk {
  std::vector<char> bytes;
  uint32_t pid = 0;
};

/// Those that have no record which ended at or after `since_ns` are empty.
std::vector<Chunk> copyBlocks(const Descriptor& file, uint64_t since_ns);

/// All that is in use, less what a writer replaced meanwhile. Only the sizes of
/// its parts have been checked.
struct FileCopy {
  explicit FileCopy(const Descriptor& file);

  Header header;
  std::vector<OpenSlot> open;
  std::vector<Cell> cells;
  std::vector<Octave> octaves;
  std::vector<Chunk> blocks;
  std::vector<Chunk> kept;
  std::vector<PathEntry> paths;
  std::vector<char> text;
  /// What belongs in contents_checksum, if nothing was writing.
  uint64_t checksum;
};

} // namespace recscope::recording
