#include "recording/write/memory.h"

#include <algorithm>
#include <ranges>

namespace recscope::recording {
namespace {

constexpr uint64_t kFirstLevelNs = 1'000'000;
// By this step an optimizer has made its state, which would look like a leak.
constexpr uint64_t kFirstStepWithFloor = 2;

// Opens periods until one holds `position`. `merge()` joins those that exist in
// pairs, and `open(index)` begins one.
template <typename Merge, typename Open>
void advance(
    Ruler& ruler,
    uint64_t most,
    uint64_t position,
    Merge merge,
    Open open) {
  while (position >= ruler.start + (ruler.count * ruler.length)) {
    if (ruler.count == most) {
      retract(ruler.count, 0);
      merge();
      ruler.length *= 2;
      publish(ruler.count, most / 2);
    }
    open(ruler.count);
    publish(ruler.count, ruler.count + 1);
  }
}

template <typename Item, size_t Size, typename Join>
void mergePairs(std::array<Item, Size>& items, Join join) {
  for (size_t i = 0; i < Size / 2; ++i) {
    items[i] = join(items[2 * i], items[(2 * i) + 1]);
  }
  std::fill(items.begin() + (Size / 2), items.end(), Item{});
}

HolderKey keyOf(uint8_t device, const Maker& maker) {
  return {
      .frame = static_cast<uint16_t>(maker.frame),
      .path = maker.path,
      .device = device,
      .phase = maker.phase};
}

} // namespace

MemoryWriter::MemoryWriter(Store& store, PathTable& paths)
    : store_(store),
      paths_(paths),
      memory_(store.file().memory),
      rows_(store.file().memory_by_path) {}

void MemoryWriter::start(uint64_t now_ns) {
  memory_.head.levels = {.start = now_ns, .length = kFirstLevelNs, .count = 1};
  memory_.head.floors = {.start = kFirstStepWithFloor, .length = 1};
  publish(rows_.head.is_on, 1);
}

std::optional<uint8_t> MemoryWriter::addDevice(std::string_view name) {
  const uint32_t index = memory_.head.num_devices;
  if (index == kMaxDevices) {
    return std::nullopt;
  }
  auto& text = memory_.devices[index].name;
  name.copy(text.data(), text.size());
  publish(memory_.head.num_devices, index + 1);
  return index;
}

void MemoryWriter::setCapacity(uint8_t device, uint64_t bytes) {
  memory_.devices[device].capacity_bytes = bytes;
}

void MemoryWriter::addReserved(uint8_t device, int64_t bytes) {
  DeviceMemory& memory = memory_.devices[device];
  memory.reserved_bytes =
      std::max<int64_t>(static_cast<int64_t>(memory.reserved_bytes) + bytes, 0);
  noteLevel(memory);
}

// Returns the row of `path`, and adds it and its ancestors if need be. If the
// table is full, returns the row of the nearest ancestor that has one, or
// kNone.
uint32_t MemoryWriter::rowOf(PathId path, bool is_on_accelerator) {
  const auto idOf = [&](PathId of) {
    return (2U * of) + (is_on_accelerator ? 1 : 0);
  };
  std::vector<PathId> missing;
  uint32_t row = kNone;
  do {
    if (const auto known = row_ids_.find(idOf(path)); known != row_ids_.end()) {
      row = known->second;
      break;
    }
    missing.push_back(path);
    path = paths_.entry(path).parent;
  } while (path != kRootPath);
  for (const PathId each : std::views::reverse(missing)) {
    const uint32_t index = rows_.head.num_paths;
    if (index == kMaxPathsWithMemory) {
      store_.count(Loss::MemoryHoldersMerged);
      break;
    }
    rows_.paths[index] = {each, is_on_accelerator ? 1U : 0U};
    parent_of_row_.push_back(std::exchange(row, index));
    row_ids_.emplace(idOf(each), index);
    publish(rows_.head.num_paths, index + 1);
  }
  return row;
}

// Finds or adds the holder for `key`. As the table fills, new holders lose
// their line, and then their path.
std::optional<uint16_t> MemoryWriter::holderOf(HolderKey key) {
  const uint32_t index = memory_.head.num_holders;
  for (const uint32_t limit :
       {kMaxHolders * 3 / 4, kMaxHolders - 256, kMaxHolders}) {
    const auto word = std::bit_cast<uint64_t>(key);
    if (const auto known = holder_ids_.find(word); known != holder_ids_.end()) {
      return known->second;
    }
    if (index < limit) {
      const std::string_view device = memory_.devices[key.device].name.data();
      const uint32_t row = rowOf(key.path, device != "cpu");
      row_of_holder_.resize(index + 1);
      row_of_holder_[index] = row;
      holder_ids_.emplace(word, index);
      memory_.holders[index].key = key;
      publish(memory_.head.num_holders, index + 1);
      return index;
    }
    const bool keeps_path = limit == kMaxHolders * 3 / 4;
    if ((keeps_path ? key.frame : key.path) != 0) {
      store_.count(Loss::MemoryHoldersMerged);
    }
    (keeps_path ? key.frame : key.path) = 0;
  }
  return std::nullopt;
}

void MemoryWriter::change(Holder& holder, int64_t bytes) {
  const auto& occasions = memory_.devices[holder.key.device].occasions;
  for (size_t which = 0; which < occasions.size(); ++which) {
    Holder::Held& held = holder.held[which];
    if (held.serial != occasions[which].serial) {
      held.bytes = holder.live_bytes;
      publish(held.serial, occasions[which].serial);
    }
  }
  publish(holder.live_bytes, holder.live_bytes + bytes);
  if (const uint64_t count = memory_.head.floors.count; count != 0) {
    float& floor = holder.floors[count - 1];
    floor = std::min(floor, static_cast<float>(holder.live_bytes));
  }
}

void MemoryWriter::noteLevel(DeviceMemory& device) const {
  Level& level = device.levels[memory_.head.levels.count - 1];
  level.least_bytes = std::min(level.least_bytes, device.live_bytes);
  level.most_bytes = std::max(level.most_bytes, device.live_bytes);
  level.reserved_bytes = std::max(level.reserved_bytes, device.reserved_bytes);
}

void MemoryWriter::noteOccasion(
    size_t which,
    HolderKey by,
    uint64_t bytes,
    const Maker& at) {
  DeviceMemory& device = memory_.devices[by.device];
  MemoryOccasion& occasion = device.occasions[which];
  occasion.ns = at.ns;
  occasion.step = at.step ? *at.step + 1 : 0;
  occasion.live_bytes = device.live_bytes;
  occasion.reserved_bytes = device.reserved_bytes;
  occasion.asked_bytes = bytes;
  occasion.asker = by;
  publish(occasion.serial, ++serial_);
}

void MemoryWriter::advanceLevels(uint64_t now_ns) {
  const auto join = [](const Level& a, const Level& b) {
    return Level{
        std::min(a.least_bytes, b.least_bytes),
        std::max(a.most_bytes, b.most_bytes),
        std::max(a.reserved_bytes, b.reserved_bytes)};
  };
  const auto merge = [&] {
    for (DeviceMemory& device : devices()) {
      mergePairs(device.levels, join);
    }
  };
  advance(memory_.head.levels, kMaxLevels, now_ns, merge, [&](size_t index) {
    for (DeviceMemory& device : devices()) {
      device.levels[index] = {
          device.live_bytes, device.live_bytes, device.reserved_bytes};
    }
  });
}

void MemoryWriter::advanceFloors(uint64_t step, uint64_t now_ns) {
  const auto merge = [&] {
    mergePairs(memory_.head.floor_start_ns, std::ranges::min);
    for (Holder& holder : holders()) {
      mergePairs(holder.floors, std::ranges::min);
    }
  };
  advance(memory_.head.floors, kMaxFloors, step, merge, [&](size_t index) {
    memory_.head.floor_start_ns[index] = now_ns;
    for (Holder& holder : holders()) {
      holder.floors[index] = static_cast<float>(holder.live_bytes);
    }
  });
}

std::optional<Allocation> MemoryWriter::add(
    uint8_t device,
    uint64_t bytes,
    const Maker& maker,
    bool is_new) {
  advanceLevels(maker.ns);
  advanceFloors(maker.step.value_or(0), maker.ns);
  const HolderKey key = keyOf(device, maker);
  const auto holder = holderOf(key);
  if (!holder) {
    return std::nullopt;
  }
  change(memory_.holders[*holder], static_cast<int64_t>(bytes));
  for (uint32_t at = row_of_holder_[*holder]; at != kNone;
       at = parent_of_row_[at]) {
    PathMemory& row = rows_.paths[at];
    row.allocated_bytes += is_new ? bytes : 0;
    row.live_bytes += bytes;
    row.peak_bytes = std::max(row.peak_bytes, row.live_bytes);
  }
  const Allocation allocation{bytes, *holder, ++serial_};
  DeviceMemory& memory = memory_.devices[device];
  memory.live_bytes += bytes;
  noteLevel(memory);
  if (memory.live_bytes > memory.occasions[MemoryOccasion::kPeak].live_bytes) {
    noteOccasion(MemoryOccasion::kPeak, key, bytes, maker);
  }
  return allocation;
}

std::optional<Allocation>
MemoryWriter::allocate(uint8_t device, uint64_t bytes, const Maker& maker) {
  return add(device, bytes, maker, /*is_new=*/true);
}

std::optional<Allocation> MemoryWriter::adopt(
    uint8_t device,
    uint64_t bytes,
    Maker maker,
    bool is_earlier) {
  maker.path = is_earlier ? paths_.intern(kRootPath, kEarlier, PathKind::Scope)
                          : kRootPath;
  maker.phase = Phase::Other;
  maker.frame = 0;
  return add(device, bytes, maker, /*is_new=*/false);
}

void MemoryWriter::free(const Allocation& allocation) {
  const uint64_t bytes = allocation.bytes;
  Holder& holder = memory_.holders[allocation.holder];
  change(holder, -static_cast<int64_t>(bytes));
  for (uint32_t at = row_of_holder_[allocation.holder]; at != kNone;
       at = parent_of_row_[at]) {
    rows_.paths[at].live_bytes -= bytes;
  }
  DeviceMemory& memory = memory_.devices[holder.key.device];
  memory.live_bytes -= bytes;
  noteLevel(memory);
}

void MemoryWriter::setUse(Allocation& allocation, Use use) {
  Holder& from = memory_.holders[allocation.holder];
  HolderKey key = from.key;
  if (std::exchange(key.use, use) == use) {
    return;
  }
  const auto id = holderOf(key);
  // In a full table, the new holder may belong to other rows. The allocation
  // then stays with the old one, so that freeing it subtracts from the rows
  // that it was added to.
  if (!id || row_of_holder_[*id] != row_of_holder_[allocation.holder]) {
    return;
  }
  Holder& to = memory_.holders[*id];
  const uint64_t bytes = allocation.bytes;
  change(from, -static_cast<int64_t>(bytes));
  change(to, static_cast<int64_t>(bytes));
  for (size_t which = 0; which < from.held.size(); ++which) {
    if (allocation.serial < from.held[which].serial) {
      from.held[which].bytes -= bytes;
      to.held[which].bytes += bytes;
    }
  }
  allocation.holder = *id;
}

void MemoryWriter::noteFailure(
    uint8_t device,
    uint64_t bytes,
    const Maker& maker) {
  advanceLevels(maker.ns);
  noteOccasion(MemoryOccasion::kFailure, keyOf(device, maker), bytes, maker);
  ++memory_.devices[device].failures;
  publish(rows_.head.failures, rows_.head.failures + 1);
}

void MemoryWriter::inherit(
    std::span<const PathMemory> figures,
    std::span<const PathId> ids) {
  for (const PathMemory& old : figures) {
    const PathId path = ids[old.path];
    const uint32_t at = rowOf(path, old.is_on_accelerator != 0);
    if (at != kNone && rows_.paths[at].path == path) {
      PathMemory& row = rows_.paths[at];
      row.allocated_bytes += old.allocated_bytes;
      row.peak_bytes = std::max(row.peak_bytes, old.peak_bytes);
    }
  }
}

} // namespace recscope::recording
