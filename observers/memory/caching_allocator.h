// Reports what a device's caching allocator does to the tracker. `Allocator` is
// a template parameter because CUDA's needs CUDA's headers, and so that a
// simulated one can take its place.
#pragma once

#include "observers/memory/tracker.h"

namespace recscope::observers::memory {

// This runs under the allocator's lock for the entry's device.
template <typename Entry>
void onTraceEntry(c10::DeviceType type, const Entry& entry) {
  const c10::Device device(type, entry.device_);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is only compared
  const auto* address = reinterpret_cast<const void*>(entry.addr_);
  const auto bytes = static_cast<int64_t>(entry.size_);
  switch (entry.action_) {
    case Entry::ALLOC:
      withLedgerHere([&](Ledger& ledger, const Maker& maker) {
        ledger.allocate(device, address, bytes, maker);
      });
      break;
    // Memory counts as free from the request on, as in
    // torch.cuda.memory_allocated, though a stream may still use it.
    case Entry::FREE_REQUESTED:
      withLedger([&](Ledger& ledger) { ledger.free(device, address, bytes); });
      break;
    case Entry::SEGMENT_ALLOC:
    case Entry::SEGMENT_MAP:
      withLedger([&](Ledger& ledger) { ledger.addReserved(device, bytes); });
      break;
    case Entry::SEGMENT_FREE:
    case Entry::SEGMENT_UNMAP:
      withLedger([&](Ledger& ledger) { ledger.addReserved(device, -bytes); });
      break;
    default:
      break;
  }
}

/// Attaches the observers. Call it once in a process, since an allocator never
/// lets go of an observer.
template <typename Allocator>
void observe(Allocator& allocator, c10::DeviceType type) {
  allocator.attachAllocatorTraceTracker(
      [type](const auto& entry) { onTraceEntry(type, entry); });
  const auto on_failure = [type](int64_t index, size_t asked, size_t total) {
    const c10::Device device(type, static_cast<c10::DeviceIndex>(index));
    withLedgerHere([&](Ledger& ledger, const Maker& maker) {
      ledger.setCapacity(device, total);
      ledger.noteFailure(device, asked, maker);
    });
  };
  allocator.attachOutOfMemoryObserver(
      [=](int64_t index, size_t asked, size_t total, size_t /*free*/) {
        on_failure(index, asked, total);
      });
  // Newer releases can be told to refuse an allocation without trying it.
  if constexpr (requires { allocator.attachOomRejectionObserver(nullptr); }) {
    allocator.attachOomRejectionObserver(
        [=](int64_t index, size_t asked, size_t /*held*/, size_t total) {
          on_failure(index, asked, total);
        });
  }
}

/// Enters what the allocator already holds on `device` into the ledger. Call it
/// once in a recording.
template <typename Allocator>
void takeStock(Allocator& allocator, c10::Device device) {
  constexpr size_t kAllPools = 0;
  const auto stats = allocator.getDeviceStats(device.index());
  if (const int64_t reserved = stats.reserved_bytes[kAllPools].current) {
    withLedgerHere([&](Ledger& ledger, const Maker& maker) {
      ledger.addReserved(device, reserved);
      ledger.addEarlier(
          device, stats.requested_bytes[kAllPools].current, maker);
    });
  }
}

} // namespace recscope::observers::memory
