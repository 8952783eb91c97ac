// How a file holds its image since version 4: only the parts that are in use,
// each with a checksum. docs/format.md explains it for readers.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "recording/format/format.h"

namespace recscope::recording {

constexpr uint32_t kMaxExtentBytes = 4096;
constexpr uint32_t kMaxExtents = 65536;

/// A range of the image that the file holds. What no extent covers is zero.
struct Extent {
  uint32_t offset; // In the image.
  uint32_t bytes;
  uint64_t stored_at; // In the file.
  uint64_t checksum;
};

/// One whole state of the image, as a table of extents in order of offset.
struct Commit {
  uint64_t serial; // It is 0 if there is no such commit.
  uint64_t table_at;
  uint32_t num_extents;
  uint32_t image_bytes;
  uint64_t checksum; // Of the fields above, and of the table.
};

/// The start of a file. A new commit overwrites nothing that the latest one
/// uses, and then takes the place of the one before that.
struct Preamble {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t reserved;
  std::array<Commit, 2> commits;
};

// A change to any of these is a new version of the format.
static_assert(sizeof(Extent) == 24 && sizeof(Commit) == 32);
static_assert(sizeof(Preamble) == 80);

struct ExtentTable {
  Commit commit{};
  std::vector<Extent> extents;

  uint64_t checksum() const;

  /// The offset in the file at which this commit's table and extents end.
  uint64_t storedEnd() const;
};

/// Fills `out` from `offset` in a file, or returns false.
using ReadAt = std::function<bool(uint64_t offset, std::span<char> out)>;

/// Returns the latest commit that is complete in the file. A copy that was
/// taken while the file grew may hold only the commit before the newest.
std::optional<ExtentTable> readExtentTable(const ReadAt& read);

template <typename T>
std::span<char> writableBytesOf(std::span<T> items) {
  return {reinterpret_cast<char*>(items.data()), items.size_bytes()};
}

} // namespace recscope::recording
