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

/// One of the things that bound a process's memory. It is all zero if unknown.
struct Limit {
  uint64_t bytes;
  uint64_t used_bytes; // By all who share it, without what can be reclaimed.
  uint64_t rise_bytes; // How much that has grown since the beat before.
};

/// What the latest heartbeat saw. Every recording from Python has it.
struct Pressure {
  uint64_t is_current; // It is 0 once the heartbeat has ended in good order.
  uint64_t rss_bytes;
  Limit host;
  Limit cgroup;
  Limit address_space;
  uint64_t kills; // Of processes in that cgroup, for lack of memory.
};

/// The tensors that a path and its children have made.
struct PathMemory {
  uint32_t path; // The root's figures are only its own.
  uint32_t is_on_accelerator;
  uint64_t allocated_bytes;
  uint64_t live_bytes;
  uint64_t peak_bytes;
};

struct MemoryByPath {
  struct Head {
    uint32_t is_on;
    uint32_t num_paths;
    uint64_t failures; // Of allocations, on all devices.
  };

  Head head;
  std::array<PathMemory, kMaxPathsWithMemory> paths;
};

/// What a tensor is for.
enum class Use : uint8_t { Other, Parameters, Gradients, OptimizerState };

struct alignas(8) HolderKey {
  uint16_t frame; // The line that made them, among the samples' frames, or 0.
  PathId path;
  uint8_t device; // An index into the devices.
  Phase phase;
  Use use;
  uint8_t reserved;
};

/// A moment at which it matters who held a device's memory.
struct Occasion {
  static constexpr size_t kPeak = 0;
  static constexpr size_t kFailure = 1; // The latest.

  uint64_t serial; // Unique in the file. It is 0 if there has been none.
  uint64_t ns;
  uint64_t step; // Its index plus one, or 0 outside any.
  uint64_t live_bytes;
  uint64_t reserved_bytes;
  uint64_t asked_bytes;
  HolderKey asker;
};

/// The live tensors that have one key.
struct Holder {
  /// What it held on the occasion `serial`. It is written just before the first
  /// change after that, so a new peak costs the other holders nothing.
  struct Held {
    uint64_t serial;
    uint64_t bytes;
  };

  HolderKey key;
  uint64_t live_bytes;
  std::array<Held, 2> held;
  std::array<float, kMaxFloors> floors; // Its least bytes in each period.

  uint64_t bytesOn(size_t which, const Occasion& occasion) const {
    return held[which].serial == occasion.serial ? held[which].bytes
                                                 : live_bytes;
  }
};

/// Divides time or steps into periods of one length. When they are used up,
/// neighbours merge and the length doubles.
struct Ruler {
  uint64_t start;
  uint64_t length;
  uint64_t count; // The last is still open. It is 0 while they merge.
};

/// A device's memory during one period.
struct Level {
  uint64_t least_bytes;
  uint64_t most_bytes;
  uint64_t reserved_bytes; // The most.
};

struct DeviceMemory {
  std::array<char, 16> name;
  uint64_t capacity_bytes; // 0 if unknown.
  uint64_t live_bytes;
  uint64_t reserved_bytes; // By a caching allocator.
  uint64_t failures;
  std::array<Occasion, 2> occasions;
  std::array<Level, kMaxLevels> levels;
};

/// Each entry exists before it is counted.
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
