#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "recording/format/layout.h"
#include "recording/read/source.h"

namespace recscope::recording {

/// Owns a process's image, and hands out its cells, slots and blocks to any
/// thread.
class Store {
 public:
  /// Throws std::filesystem::filesystem_error.
  Store(const Destination& destination, const Identity& identity);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store() {
    if (!is_handed_over_) {
      segment_->remove();
    }
  }

  Segment& segment() const {
    return *segment_;
  }

  /// Lets the segment outlive the store, so that the caller can publish it.
  Segment::Ptr handOver() {
    is_handed_over_ = true;
    return segment_;
  }

  void setMembership(Membership membership) {
    publish(file_->header.membership, membership);
  }

  Role role() const {
    return std::atomic_ref(file_->header.role).load(std::memory_order_relaxed);
  }

  void setRole(Role role) {
    publish(file_->header.role, role);
  }

  /// Call this before writing an event that may have begun before the
  /// recording.
  void noteStart(uint64_t start_ns);

  /// Marks the image as complete. Nothing may write to it during or after this.
  void finish(uint64_t now_ns) noexcept {
    publish(file_->header.stop_ns, now_ns);
  }

  File& file() {
    return *file_;
  }

  Kept& kept(uint32_t index) {
    return reinterpret_cast<Kept*>(file_ + 1)[index];
  }

  Source source() const {
    return Source(*segment_);
  }

  void count(Loss loss, uint64_t number = 1) {
    std::atomic_ref(file_->header.losses[static_cast<size_t>(loss)])
        .fetch_add(number, std::memory_order_relaxed);
  }

  // The `take` methods return null when none is left.

  /// With `is_last_resort`, these two may use a reserve, which has a cell for
  /// every path.
  Cell* takeCell(PathId path, bool is_last_resort);
  Octave* takeOctave(PathId path, uint32_t number, bool is_last_resort);
  OpenSlot* takeOpenSlot();
  void releaseOpenSlot(OpenSlot* slot);

  /// Empties the oldest block that no thread holds, and holds it until
  /// releaseBlock.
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

  const Segment::Ptr segment_;
  File* const file_;
  bool is_handed_over_ = false;
  std::atomic<uint64_t> next_serial_{0};
  std::atomic<uint64_t> overwritten_until_ns_{0};
  std::array<std::atomic<bool>, kNumBlocks> is_held_{};
  std::mutex released_slots_mutex_;
  std::vector<OpenSlot*> released_slots_;
};

} // namespace recscope::recording
