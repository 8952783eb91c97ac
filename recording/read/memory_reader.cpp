#include "recording/read/memory_reader.h"

#include <algorithm>

namespace recscope::recording {
namespace {

bool isValid(const HolderKey& key, size_t num_devices) {
  return key.device < num_devices &&
      static_cast<size_t>(key.phase) < kPhaseNames.size() &&
      key.use <= Use::OptimizerState;
}

void check(const MemoryContents& memory) {
  const size_t count = memory.devices.size();
  for (const Holder& holder : memory.holders) {
    requireIntact(
        isValid(holder.key, count) &&
            std::ranges::all_of(
                holder.floors,
                [](float bytes) { return bytes >= 0 && bytes < 0x1p60; }),
        "memory");
  }
  for (const DeviceMemory& device : memory.devices) {
    for (const MemoryOccasion& occasion : device.occasions) {
      requireIntact(isValid(occasion.asker, count), "memory");
    }
  }
}

} // namespace

MemoryContents readMemory(SectionReader& sections, const Header& header) {
  constexpr auto kKind = SectionKind::Memory;
  if (findSection(header, kKind) == nullptr) {
    return {};
  }
  const auto readHead = [&] {
    const auto head = sections.read<Memory::Head>(kKind, 1)[0];
    requireIntact(
        head.num_devices <= kMaxDevices && head.num_holders <= kMaxHolders &&
            head.levels.count <= kMaxLevels && head.floors.count <= kMaxFloors,
        "memory");
    return head;
  };
  // The holders are read before the devices that they refer to, because a live
  // job may add both.
  MemoryContents memory{.head = readHead()};
  memory.holders = sections.read<Holder>(
      kKind, memory.head.num_holders, offsetof(Memory, holders));
  memory.devices = sections.read<DeviceMemory>(
      kKind, readHead().num_devices, offsetof(Memory, devices));
  const Memory::Head after = readHead();
  for (const auto ruler : {&Memory::Head::levels, &Memory::Head::floors}) {
    Ruler& before = memory.head.*ruler;
    if ((after.*ruler).length != before.length || (after.*ruler).count == 0) {
      before.count = 0; // A live job has merged the periods meanwhile.
    }
  }
  check(memory);
  return memory;
}

} // namespace recscope::recording
