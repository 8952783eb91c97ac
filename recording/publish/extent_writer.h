#pragma once

#include <filesystem>
#include <limits>

#include "recording/format/extents.h"
#include "recording/format/posix.h"

namespace recscope::recording {

/// Brings a file up to date with an image, by writing the extents that have
/// changed into space that the file's latest commit does not use.
///
/// Writing a temporary file and renaming it would be simpler. But that file
/// could vanish while a job copies or clears the directory, and every rank
/// would write its whole image to a shared disk every few seconds.
///
/// Errors are thrown as std::filesystem::filesystem_error.
class ExtentWriter {
 public:
  struct Options {
    /// Reads each extent back before it is used again, in case something else
    /// has written to the file.
    bool checks_stored = false;
    /// Extents that end past this offset in the file are written again even if
    /// they have not changed, which compacts the file.
    uint64_t moves_from = std::numeric_limits<uint64_t>::max();
  };

  /// `path` is only for messages.
  ExtentWriter(
      const Descriptor& file,
      std::filesystem::path path,
      const Options& options);
  ExtentWriter(const ExtentWriter&) = delete;
  ExtentWriter& operator=(const ExtentWriter&) = delete;
  /// If there was no commit, this truncates the file to its earlier size.
  ~ExtentWriter();

  /// Adds a part of the image at `offset`. Parts may come in any order, and
  /// must not overlap.
  void put(size_t offset, std::span<const char> bytes);

  template <typename T>
  void putItems(size_t offset, std::span<const T> items) {
    put(offset,
        {reinterpret_cast<const char*>(items.data()), items.size_bytes()});
  }

  /// Whether the file has this part already, which must fit in one extent.
  bool hasStored(size_t offset, std::span<const char> bytes) const;

  /// Adds the parts that the file has in this range of the image, unchanged.
  /// Adds nothing and returns false if they are damaged or have to move.
  bool keep(size_t offset, size_t bytes);

  /// Removes the parts that were put in this range of the image.
  void takeBack(size_t offset, size_t bytes);

  /// Makes the parts that were put the file's current image, and returns the
  /// table of their extents. With `is_last`, the file keeps nothing of the
  /// previous commit.
  const ExtentTable& commit(uint32_t image_bytes, bool is_last);

 private:
  struct Gap {
    uint64_t start;
    uint64_t end;
  };

  bool read(uint64_t offset, std::span<char> out) const;
  void write(uint64_t offset, std::span<const char> bytes) const;
  const Extent* findStored(const Extent& extent) const;
  void dropDamaged();
  void findGaps();
  uint64_t store(std::span<const char> bytes);
  void flush();

  const Descriptor& file_;
  const std::filesystem::path path_;
  const Options options_;
  const off_t old_size_;
  ExtentTable old_;
  bool is_old_damaged_ = false;
  ExtentTable new_;
  // The free ranges of the file, in order. The last one is unbounded.
  std::vector<Gap> gaps_;
  uint64_t pending_at_ = 0;
  // Bytes for the offset pending_at_, which are buffered to save system calls.
  std::vector<char> pending_;
};

} // namespace recscope::recording
