#include "observers/memory/ledger.h"

#include "classes/torch_private.h"

namespace recscope::observers {
namespace {

using recording::Allocation;

constexpr size_t kRoomForDevices = 64;

// The key includes the device, because two devices may use the same address.
uint64_t keyOf(c10::Device device, const void* address) {
  const uint64_t number = device.is_cpu() ? 0 : device.index() + 1;
  return reinterpret_cast<uintptr_t>(address) ^ (number << 56U);
}

} // namespace

Ledger::Ledger(recording::Writer& writer, uint64_t now_ns)
    : store_(writer.store()), writer_(writer.memory()) {
  writer_.start(now_ns);
  devices_.reserve(kRoomForDevices);
}

Ledger::DeviceEntry& Ledger::deviceOf(c10::Device device) {
  const auto known = std::ranges::find(devices_, device, &DeviceEntry::device);
  if (known != devices_.end()) {
    return *known;
  }
  devices_.push_back({device, writer_.addDevice(device.str())});
  return devices_.back();
}

bool Ledger::hasRoomFor(uint64_t bytes) const {
  const size_t kept = bytes >= kLargeBytes ? 0 : kMaxAllocations / 8;
  return live_.size() < kMaxAllocations - kept;
}

// `write(index)` enters the allocation into the image, given its device's
// index.
template <typename Write>
void Ledger::add(
    c10::Device device,
    const void* address,
    uint64_t bytes,
    Write write) {
  const auto index = deviceOf(device).index;
  const uint64_t key = keyOf(device, address);
  std::optional<Allocation> made;
  try {
    if (index && hasRoomFor(bytes)) {
      const auto [entry, is_new] = live_.emplace(key, Allocation{});
      if (!is_new) {
        // The address's previous allocation was freed without the allocator's
        // knowledge.
        writer_.free(entry->second);
      }
      made = write(*index);
      entry->second = made.value_or(Allocation{});
    }
  } catch (const std::bad_alloc&) {
    // The job's own allocation has succeeded, so the job must go on.
    made.reset();
  }
  if (!made) {
    live_.erase(key);
    store_.count(recording::Loss::AllocationsDropped);
  }
}

void Ledger::allocate(
    c10::Device device,
    const void* address,
    uint64_t bytes,
    const Maker& maker) {
  add(device, address, bytes, [&](uint8_t index) {
    return writer_.allocate(index, bytes, maker);
  });
}

void Ledger::free(c10::Device device, const void* address, uint64_t bytes) {
  if (const auto entry = live_.find(keyOf(device, address));
      entry != live_.end()) {
    writer_.free(entry->second);
    live_.erase(entry);
  } else if (bytes != 0) {
    Allocation& earlier = deviceOf(device).earlier;
    Allocation part = earlier;
    part.bytes = std::min<uint64_t>(bytes, earlier.bytes);
    if (part.bytes != 0) {
      earlier.bytes -= part.bytes;
      writer_.free(part);
    }
  }
}

void Ledger::noteFailure(
    c10::Device device,
    uint64_t bytes,
    const Maker& maker) {
  sweep();
  if (const auto index = deviceOf(device).index) {
    writer_.noteFailure(*index, bytes, maker);
  }
}

void Ledger::addReserved(c10::Device device, int64_t bytes) {
  if (const auto index = deviceOf(device).index) {
    writer_.addReserved(*index, bytes);
  }
}

void Ledger::setCapacity(c10::Device device, uint64_t bytes) {
  if (const auto index = deviceOf(device).index) {
    writer_.setCapacity(*index, bytes);
  }
}

void Ledger::addEarlier(
    c10::Device device,
    uint64_t bytes,
    const Maker& maker) {
  if (DeviceEntry& known = deviceOf(device); known.index && bytes != 0) {
    known.earlier =
        writer_.adopt(*known.index, bytes, maker, /*is_earlier=*/true)
            .value_or(Allocation{});
  }
}

bool Ledger::setUse(
    c10::Device device,
    const void* address,
    uint64_t bytes,
    Use use) {
  auto entry = live_.find(keyOf(device, address));
  if (entry == live_.end()) {
    Allocation& earlier = deviceOf(device).earlier;
    if (earlier.bytes < bytes || !hasRoomFor(bytes)) {
      return false;
    }
    Allocation part = earlier;
    part.bytes = bytes;
    entry = live_.emplace(keyOf(device, address), part).first;
    earlier.bytes -= bytes;
  }
  if (use != Use::Other) {
    // A tensor of no known use may be a view of a parameter, and must not erase
    // that use.
    writer_.setUse(entry->second, use);
  }
  return true;
}

void Ledger::adopt(
    const c10::intrusive_ptr<c10::StorageImpl>& storage,
    const Maker& maker,
    bool is_earlier,
    bool will_be_freed) {
  const void* address = torch_private::dataOf(*storage).get();
  add(c10::kCPU, address, storage->nbytes(), [&](uint8_t index) {
    const auto made =
        writer_.adopt(index, storage->nbytes(), maker, is_earlier);
    if (made && !will_be_freed) {
      watched_.push_back(
          {c10::weak_intrusive_ptr(storage), address, made->serial});
    }
    return made;
  });
}

void Ledger::sweep() {
  std::erase_if(watched_, [&](const Watched& each) {
    if (!each.storage.expired()) {
      return false;
    }
    const auto entry = live_.find(keyOf(c10::kCPU, each.address));
    if (entry != live_.end() && entry->second.serial == each.serial) {
      free(c10::kCPU, each.address);
    }
    return true;
  });
}

} // namespace recscope::observers
