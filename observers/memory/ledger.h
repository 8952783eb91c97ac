#pragma once

#include <c10/core/Device.h>
#include <c10/core/StorageImpl.h>
#include <c10/util/flat_hash_map.h>

#include "recording/write/writer.h"

namespace recscope::observers {

using recording::Maker;
using recording::Use;

/// Remembers the live allocations by address, since a free reports nothing
/// else. Not thread-safe. No function throws.
class Ledger {
 public:
  /// With this many allocations, the table takes at most 32 MiB.
  static constexpr size_t kMaxAllocations = (1U << 19U) - 1;
  /// The last eighth of the table is kept for allocations of at least this
  /// size.
  static constexpr uint64_t kLargeBytes = 64U << 10U;

  Ledger(recording::Writer& writer, uint64_t now_ns);

  void allocate(
      c10::Device device,
      const void* address,
      uint64_t bytes,
      const Maker& maker);

  /// `bytes` is needed only for memory that was a part of addEarlier's total.
  void free(c10::Device device, const void* address, uint64_t bytes = 0);

  void noteFailure(c10::Device device, uint64_t bytes, const Maker& maker);
  void addReserved(c10::Device device, int64_t bytes);
  void setCapacity(c10::Device device, uint64_t bytes);

  /// Adds what a device's allocator had handed out before the recording, at
  /// addresses that are not known.
  void addEarlier(c10::Device device, uint64_t bytes, const Maker& maker);

  /// Notes what an allocation is for. An unknown address is split off from
  /// addEarlier's total if it fits in that. Otherwise this returns false.
  bool setUse(c10::Device device, const void* address, uint64_t bytes, Use use);

  /// Adds a CPU storage whose allocation was not seen. `will_be_freed` says
  /// that its end will be reported to `free`. Otherwise only `sweep` notices
  /// it.
  void adopt(
      const c10::intrusive_ptr<c10::StorageImpl>& storage,
      const Maker& maker,
      bool is_earlier,
      bool will_be_freed);

  /// Notes the end of the adopted storages that no longer exist.
  void sweep();

 private:
  struct DeviceEntry {
    c10::Device device;
    std::optional<uint8_t> index; // Its index in the image, if there was room.
    // What is left of the total that addEarlier was given.
    recording::Allocation earlier{};
  };

  struct Watched {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    const void* address;
    uint64_t serial;
  };

  DeviceEntry& deviceOf(c10::Device device);
  bool hasRoomFor(uint64_t bytes) const;
  template <typename Write>
  void
  add(c10::Device device, const void* address, uint64_t bytes, Write write);

  recording::Store& store_;
  recording::MemoryWriter& writer_;
  std::vector<DeviceEntry> devices_;
  ska::flat_hash_map<uint64_t, recording::Allocation> live_;
  std::vector<Watched> watched_;
};

} // namespace recscope::observers
