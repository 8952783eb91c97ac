#pragma once

#include <span>
#include <unordered_map>

#include "recording/write/path_table.h"

namespace recscope::recording {

/// Where and when a tensor is made.
struct Maker {
  uint64_t ns = 0;
  std::optional<uint64_t> step;
  PathId path = kRootPath;
  Phase phase = Phase::Other;
  FrameId frame = 0;
};

/// What the writer must be told of an allocation when it is freed.
struct Allocation {
  uint64_t bytes : 48;
  uint64_t holder : 16;
  // The allocation was live at every MemoryOccasion with a higher serial.
  uint64_t serial;
};

/// Writes the sums of a process's allocations into the image. It reads no
/// clock, and takes devices by their index from addDevice. Not thread-safe.
class MemoryWriter {
 public:
  /// The path of the tensors that are older than the recording.
  static constexpr std::string_view kEarlier = "(before the recording)";

  MemoryWriter(Store& store, PathTable& paths);

  /// Call this before any other method, except for inherit.
  void start(uint64_t now_ns);

  /// Returns the device's index, or nothing if there is no room.
  std::optional<uint8_t> addDevice(std::string_view name);
  void setCapacity(uint8_t device, uint64_t bytes);
  void addReserved(uint8_t device, int64_t bytes);

  /// Returns nothing if there is no room for the allocation's holder.
  std::optional<Allocation>
  allocate(uint8_t device, uint64_t bytes, const Maker& maker);

  /// Like allocate, for memory whose allocation was not seen. With `is_earlier`
  /// it is older than the recording, and otherwise it came from something other
  /// than PyTorch's allocator.
  std::optional<Allocation>
  adopt(uint8_t device, uint64_t bytes, Maker maker, bool is_earlier);

  void free(const Allocation& allocation);

  /// Moves an allocation to the holder for `use`. A tensor's use is learnt only
  /// after it was made, so this also corrects past peaks and failures.
  void setUse(Allocation& allocation, Use use);

  void noteFailure(uint8_t device, uint64_t bytes, const Maker& maker);

  /// Carries over the figures of a process that has exited. `ids` maps that
  /// process's path ids to ours.
  void inherit(
      std::span<const PathMemory> figures,
      std::span<const PathId> ids);

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  std::span<Holder> holders() {
    return std::span(memory_.holders).first(memory_.head.num_holders);
  }

  std::span<DeviceMemory> devices() {
    return std::span(memory_.devices).first(memory_.head.num_devices);
  }

  std::optional<Allocation>
  add(uint8_t device, uint64_t bytes, const Maker& maker, bool is_new);
  uint32_t rowOf(PathId path, bool is_on_accelerator);
  std::optional<uint16_t> holderOf(HolderKey key);
  void change(Holder& holder, int64_t bytes);
  void noteLevel(DeviceMemory& device) const;
  void
  noteOccasion(size_t which, HolderKey by, uint64_t bytes, const Maker& at);
  void advanceLevels(uint64_t now_ns);
  void advanceFloors(uint64_t step, uint64_t now_ns);

  Store& store_;
  PathTable& paths_;
  Memory& memory_;
  MemoryByPath& rows_;
  uint64_t serial_ = 0;
  std::unordered_map<uint64_t, uint16_t> holder_ids_; // By HolderKey.
  std::vector<uint32_t> row_of_holder_;
  std::unordered_map<uint32_t, uint32_t>
      row_ids_; // By path and kind of device.
  std::vector<uint32_t> parent_of_row_;
};

} // namespace recscope::recording
