// The sections that say how near a process is to running out of memory, and
// which of its scopes and lines hold its tensors.
#pragma once

#include "recording/format/steps.h"

namespace recscope::recording {

constexpr uint32_t kMaxDevices = 17;
constexpr uint32_t kMaxHolders = 8192;
constexpr uint32_t kMaxPathsWithMemory = 16384;
constexpr uint32_t kMaxLevels = 256;
constexpr uint32_t kMaxFloors = 16;

/// One limit on a process's memory. It is all zero if the limit is unknown.
struct Limit {
  uint64_t bytes;
  // Used by all who share the limit, without what can be reclaimed.
  uint64_t used_bytes;
  uint64_t rise_bytes; // The growth of used_bytes since the last heartbeat.

  constexpr uint64_t roomBytes() const {
    return bytes > used_bytes ? bytes - used_bytes : 0;
  }
};

/// The state of memory at the latest heartbeat. Every recording that is made
/// from Python has it.
struct Pressure {
  uint64_t is_current; // 0 once the heartbeat has stopped normally.
  uint64_t rss_bytes;
  Limit host;
  Limit cgroup;
  Limit address_space;
  // How many processes of the cgroup were killed for lack of memory.
  uint64_t kills;
};

/// The bytes of the tensors that a path and its children have allocated.
struct PathMemory {
  uint32_t path; // The root's figures do not include its children.
  uint32_t is_on_accelerator;
  uint64_t allocated_bytes;
  uint64_t live_bytes;
  uint64_t peak_bytes;
};

struct MemoryByPath {
  struct Head {
    uint32_t is_on;
    uint32_t num_paths;
    uint64_t failures; // Failed allocations, on all devices.
  };

  Head head;
  std::array<PathMemory, kMaxPathsWithMemory> paths;
};

/// What a tensor is for.
enum class Use : uint8_t { Other, Parameters, Gradients, OptimizerState };

struct alignas(8) HolderKey {
  // The line that allocated the tensors, as an index into the samples' frames,
  // or 0.
  uint16_t frame;
  PathId path;
  uint8_t device; // An index into the devices.
  Phase phase;
  Use use;
  uint8_t reserved;
};

/// A moment for which the holders of a device's memory are recorded: its peak,
/// or its latest failed allocation.
struct MemoryOccasion {
  /// These two index DeviceMemory::occasions and Holder::held.
  static constexpr size_t kPeak = 0;
  static constexpr size_t kFailure = 1; // The latest failure.

  uint64_t serial; // Unique in the file. It is 0 if there has been none.
  uint64_t ns;
  uint64_t step; // The step's index plus one, or 0 outside any step.
  uint64_t live_bytes;
  uint64_t reserved_bytes;
  uint64_t asked_bytes;
  HolderKey asker;
};

/// The sum of the live tensors that share one HolderKey.
struct Holder {
  /// The holder's bytes at the MemoryOccasion with this serial. It is written
  /// just before the holder's first change after that occasion, so a new peak
  /// need not touch the other holders.
  struct Held {
    uint64_t serial;
    uint64_t bytes;
  };

  HolderKey key;
  uint64_t live_bytes;
  std::array<Held, 2> held;
  // The fewest bytes that it held in each period of Memory::Head::floors.
  std::array<float, kMaxFloors> floors;

  uint64_t bytesOn(size_t which, const MemoryOccasion& occasion) const {
    return held[which].serial == occasion.serial ? held[which].bytes
                                                 : live_bytes;
  }
};

/// Divides time or steps into periods of one length. When the periods are used
/// up, neighbours merge and the length doubles.
struct Ruler {
  uint64_t start;
  uint64_t length;
  // The number of periods, of which the last is still open. It is 0 while they
  // merge.
  uint64_t count;
};

/// A device's memory during one period.
struct Level {
  uint64_t least_bytes;
  uint64_t most_bytes;
  uint64_t reserved_bytes; // The most that was reserved.
};

struct DeviceMemory {
  std::array<char, 16> name;
  uint64_t capacity_bytes; // 0 if unknown.
  uint64_t live_bytes;
  uint64_t reserved_bytes; // By a caching allocator.
  uint64_t failures;
  std::array<MemoryOccasion, 2> occasions;
  std::array<Level, kMaxLevels> levels;
};

/// A device or a holder is complete before the head counts it.
struct Memory {
  struct Head {
    uint32_t num_devices;
    uint32_t num_holders;
    Ruler levels; // In nanoseconds.
    Ruler floors; // In steps.
    std::array<uint64_t, kMaxFloors> floor_start_ns;
  };

  Head head;
  std::array<DeviceMemory, kMaxDevices> devices;
  std::array<Holder, kMaxHolders> holders;
};

// A change to any of these needs a new kind of section.
static_assert(sizeof(Pressure) == 96 && sizeof(PathMemory) == 32);
static_assert(sizeof(Holder) == 112 && sizeof(DeviceMemory) == 6304);
static_assert(sizeof(Memory::Head) == 184 && kMaxStackFrames <= UINT16_MAX);

} // namespace recscope::recording
