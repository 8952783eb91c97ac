// Reads a process's image, wherever it is: in the process's segment, in the
// extents of a file, or in a file older than version 4, which is the image
// itself. The image may change while it is read.
#pragma once

#include <optional>
#include <vector>

#include "recording/format/extents.h"
#include "recording/live/segment.h"
#include "recording/read/stored.h"

namespace recscope::recording {

/// The segment or file must outlive it. Every function may throw FormatError.
class Source {
 public:
  explicit Source(const Segment& segment)
      : live_(segment.image().data()), size_(segment.image().size()) {}
  explicit Source(const Descriptor& file);
  explicit Source(const HeldFile& file);

  size_t size() const {
    return size_;
  }

  template <typename T>
  std::vector<T> copy(size_t offset, size_t count) const {
    std::vector<T> items(count);
    read(offset, writableBytesOf(std::span(items)));
    return items;
  }

 private:
  void open();
  bool loadTable() const;
  void read(size_t offset, std::span<char> out) const;
  bool readExtents(size_t offset, std::span<char> out) const;
  bool fetch(std::span<const Extent> extents) const;

  const char* live_ = nullptr;
  std::optional<StoredBytes> stored_;
  size_t size_ = 0;
  // These are mutable because a live job may commit a new table during a read.
  mutable std::optional<ExtentTable> table_;
  mutable std::span<const Extent> fetched_; // They lie back to back in buffer_.
  mutable std::vector<char> buffer_;
};

} // namespace recscope::recording
