#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "recording/format/layout.h"
#include "recording/read/source.h"

namespace recscope::recording {

/// A mapped recording file, whose parts any thread can take.
///
/// It starts under a hidden name, with its disk space reserved, so a reader
/// never meets it half made and a full disk cannot raise SIGBUS later. It is
/// locked for as long as its process lives.
class Store {
 public:
  /// Throws std::filesystem::filesystem_error.
  Store(const std::filesystem::path& directory, const Identity& identity);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  static std::string hiddenPrefix(uint64_t run) {
    return ".new-" + std::to_string(run) + "-";
  }

  /// Gives the file its name, in place of any file that has it.
  void reveal(const std::filesystem::path& path);

  void setMembership(Membership membership) {
    publish(file_->header.membership, membership);
  }

  void setRole(Role role) {
    publish(file_->header.role, role);
  }

  /// Call it before writing an event that may have begun before the file did.
  void noteStart(uint64_t start_ns);

  /// Marks the file as complete. Nothing may write to it during or after this.
  void finish(uint64_t now_ns) noexcept;

  /// Writes the file anew under its name, if it has been deleted. Call it after
  /// finish(). Throws std::filesystem::filesystem_error.
  void restoreIfDeleted();

  /// In a forked child: gives up the parent's file and lock, writing nothing.
  void abandon() noexcept;

  File& file() {
    return *file_;
  }

  Kept& kept(uint32_t index) {
    return reinterpret_cast<Kept*>(file_.get() + 1)[index];
  }

  /// Returns `read(source)`. Throws FormatError if the file is out of
  /// reach.
  template <typename Read>
  auto readBack(Read read) const {
    return hasDescriptor() ? read(Source(descriptor_)) : read(Source(reopen()));
  }

  void count(Loss loss, uint64_t number = 1) {
    std::atomic_ref(file_->header.losses[static_cast<size_t>(loss)])
        .fetch_add(number, std::memory_order_relaxed);
  }

  // These return null when none is left.

  /// A reserve is kept for `is_last_resort`, with a cell for every path.
  Cell* takeCell(PathId path, bool is_last_resort);
  Octave* takeOctave(PathId path, uint32_t number, bool is_last_resort);
  OpenSlot* takeOpenSlot();
  void releaseOpenSlot(OpenSlot* slot);

  /// Empties the oldest block that no thread holds, and holds it.
  BlockHeader* takeBlock(uint32_t pid);
  void releaseBlock(const BlockHeader* block);
  char* bytesOf(const BlockHeader* block);

  /// No event that ended after this has been overwritten.
  uint64_t overwrittenUntil() const {
    return overwritten_until_ns_.load(std::memory_order_relaxed);
  }

 private:
  size_t indexOf(const BlockHeader* block) const {
    return block - file_->block_headers.data();
  }

  // A job that makes itself a daemon closes every descriptor, and then gets the
  // same numbers for files of its own. The mapping keeps the lock.
  bool hasDescriptor() const {
    return descriptor_.fileId() == file_id_;
  }

  Descriptor reopen() const;

  std::filesystem::path path_;
  bool is_revealed_ = false;
  Descriptor descriptor_;
  std::pair<dev_t, ino_t> file_id_;
  Mapping<File> file_;
  std::atomic<uint64_t> next_serial_{0};
  std::atomic<uint64_t> overwritten_until_ns_{0};
  std::array<std::atomic<bool>, kNumBlocks> is_held_{};
  std::mutex released_slots_mutex_;
  std::vector<OpenSlot*> released_slots_;
};

} // namespace recscope::recording
