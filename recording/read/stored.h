// The bytes of a file that may be changing, left by a crash, damaged or
// something else altogether. The kernel does all copying, so not even
// truncation can crash a reader.
#pragma once

#include <span>
#include <stdexcept>

#include "recording/format/posix.h"

namespace recscope::recording {

/// Says what is wrong with a file, to follow its name: "is truncated".
struct FormatError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// Every function below may throw FormatError.

inline void requireIntact(bool condition, const char* part) {
  if (!condition) {
    throw FormatError(std::string("is damaged (") + part + ")");
  }
}

Descriptor openToRead(const std::filesystem::path& path);

/// Keeps a file readable after it has been deleted or replaced. It is a mapping
/// that nothing touches, so it takes neither a descriptor nor memory.
class HeldFile {
 public:
  HeldFile(std::filesystem::path path, const Descriptor& file);

 private:
  friend class StoredBytes;

  std::filesystem::path path_;
  std::pair<dev_t, ino_t> file_id_;
  Mapping<const char> mapping_; // Null where the file cannot be mapped.
};

/// Reads a file, which must outlive it.
class StoredBytes {
 public:
  explicit StoredBytes(const Descriptor& file) : fd_(file.get()) {}
  explicit StoredBytes(const HeldFile& file);
  StoredBytes(const StoredBytes&) = delete;
  StoredBytes& operator=(const StoredBytes&) = delete;
  ~StoredBytes();

  size_t size() const;

  /// Returns false if the file ends before `out` is full.
  bool read(uint64_t offset, std::span<char> out) const;

 private:
  ssize_t readFromMapping(uint64_t offset, std::span<char> out) const;

  int fd_ = -1;
  Descriptor reopened_;
  std::span<const char> mapping_;
  // Touching a mapped page that is gone raises SIGBUS, whereas writing it to a
  // pipe merely fails.
  Descriptor pipe_in_;
  Descriptor pipe_out_;
};

} // namespace recscope::recording
