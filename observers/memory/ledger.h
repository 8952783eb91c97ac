#pragma once

#include <c10/core/Device.h>
#include <c10/core/StorageImpl.h>
#include <c10/util/flat_hash_map.h>

#include "recording/write/writer.h"

namespace recscope::observers {

using recording::Maker;
using recording::Use;

/// Remembers the live allocations by address, since a free says nothing else.
/// For one thread at a time. No function throws.
class Ledger {
 public:
  /// The table takes at most 32 MiB for so many.
  static constexpr size_t kMaxAllocations = (1U << 19U) - 1;
  /// The last eighth of it is kept for allocations of at least this size.
  static constexpr uint64_t kLargeBytes = 64U << 10U;

  Ledger(recording::Writer& writer, uint64_t now_ns);

  void allocate(
      c10::Device device,
      const void* address,
      uint64_t bytes,
      const Maker& maker);

  /// `bytes` matters only for an address that is a part of what addEarlier got.
  void free(c10::Device device, const void* address, uint64_t bytes = 0);

  void noteFailure(c10::Device device, uint64_t bytes, const Maker& maker);
  void addReserved(c10::Device device, int64_t bytes);
  void setCapacity(c10::Device device, uint64_t bytes);

  /// Adds what a device's allocator had handed out before the recording, at
  /// addresses that are not known.
  void addEarlier(c10::Device device, uint64_t bytes, const Maker& maker);

  /// Returns false if the address is unknown. A part of what addEarlier got is
  /// known from then on.
  bool setUse(c10::Device device, const void* address, uint64_t bytes, Use use);

  /// Adds the memory of a storage on the CPU that was allocated unseen. Unless
  /// it `will_be_freed` through `free`, only `sweep` notices that it is gone.
  void adopt(
      const c10::intrusive_ptr<c10::StorageImpl>& storage,
      const Maker& maker,
      bool is_earlier,
      bool will_be_freed);

  void sweep();

 private:
  struct Known {
    c10::Device device;
    std::optional<uint8_t> index; // In the file, if there was room.
    recording::Allocation earlier{};
  };

  struct Watched {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    const void* address;
    uint64_t serial;
  };

  Known& deviceOf(c10::Device device);
  bool hasRoomFor(uint64_t bytes) const;
  template <typename Book>
  void add(c10::Device device, const void* address, uint64_t bytes, Book book);

  recording::Store& store_;
  recording::MemoryWriter& books_;
  std::vector<Known> devices_;
  ska::flat_hash_map<uint64_t, recording::Allocation> live_;
  std::vector<Watched> watched_;
};

} // namespace recscope::observers
