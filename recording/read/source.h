// The bytes of a file that may be changing, left by a crash, damaged or
// something else altogether. The kernel does all copying, so not even
// truncation can crash a reader.
#pragma once

#include <span>
#include <stdexcept>
#include <vector>

#include "recording/format/posix.h"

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

/// Keeps a file readable after it has been deleted or replaced. It is a mapping
/// that nothing touches, so it takes neither a descriptor nor memory.
class HeldFile {
 public:
  HeldFile(std::filesystem::path path, const Descriptor& file);

 private:
  friend class Source;

  std::filesystem::path path_;
  std::pair<dev_t, ino_t> file_id_;
  // Null where the file cannot be mapped. It is then opened again by its path.
  Mapping<const char> mapping_;
};

/// Reads a file, which must outlive it.
class Source {
 public:
  explicit Source(const Descriptor& file);
  explicit Source(const HeldFile& file);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source();

  size_t size() const {
    return size_;
  }

  template <typename T>
  std::vector<T> copy(size_t offset, size_t count) const {
    std::vector<T> items(count);
    read(offset, {reinterpret_cast<char*>(items.data()), count * sizeof(T)});
    return items;
  }

 private:
  void read(size_t offset, std::span<char> out) const;
  ssize_t readFromMapping(size_t offset, std::span<char> out) const;

  size_t size_ = 0;
  int fd_ = -1;
  const char* mapping_ = nullptr;
  Descriptor reopened_;
  // Touching a mapped page that is gone raises SIGBUS, whereas writing it to a
  // pipe merely fails.
  Descriptor pipe_in_;
  Descriptor pipe_out_;
};

} // namespace recscope::recording
