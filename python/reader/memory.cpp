#include "python/reader/memory.h"

namespace recscope::python {
namespace {

using recording::DeviceMemory;
using recording::Holder;
using recording::HolderKey;
using recording::Occasion;

py::tuple describe(const StepFacts& facts, HolderKey key, uint64_t bytes) {
  return py::make_tuple(
      facts.nodeOf(key.path),
      key.frame,
      static_cast<int>(key.phase),
      static_cast<int>(key.use),
      bytes);
}

// The holders of one device for which `bytes` is not 0.
template <typename Bytes>
py::list holdings(const StepFacts& facts, size_t device, Bytes bytes) {
  py::list list;
  for (const Holder& holder : facts.contents.memory.holders) {
    if (holder.key.device == device && bytes(holder) != 0) {
      list.append(describe(facts, holder.key, bytes(holder)));
    }
  }
  return list;
}

py::object occasionOf(const StepFacts& facts, size_t device, size_t which) {
  const Occasion& occasion =
      facts.contents.memory.devices[device].occasions[which];
  if (occasion.serial == 0) {
    return py::none();
  }
  return py::make_tuple(
      facts.unixNs(occasion.ns),
      occasion.step != 0 ? std::optional(occasion.step - 1) : std::nullopt,
      occasion.live_bytes,
      occasion.reserved_bytes,
      describe(facts, occasion.asker, occasion.asked_bytes),
      holdings(facts, device, [&](const Holder& holder) {
        return holder.bytesOn(which, occasion);
      }));
}

py::list floorsOf(const StepFacts& facts, size_t device) {
  const auto& head = facts.contents.memory.head;
  py::list list;
  for (size_t i = 0; i < head.floors.count; ++i) {
    list.append(
        py::make_tuple(
            head.floors.start + (i * head.floors.length),
            facts.unixNs(head.floor_start_ns[i]),
            holdings(facts, device, [&](const Holder& holder) {
              return static_cast<uint64_t>(holder.floors[i]);
            })));
  }
  return list;
}

py::tuple describe(const recording::Limit& limit) {
  return py::make_tuple(limit.bytes, limit.used_bytes, limit.rise_bytes);
}

} // namespace

py::list describeDevices(const StepFacts& facts) {
  const recording::MemoryContents& memory = facts.contents.memory;
  const recording::Ruler& ruler = memory.head.levels;
  py::list list;
  for (size_t index = 0; index < memory.devices.size(); ++index) {
    const DeviceMemory& device = memory.devices[index];
    if (std::ranges::none_of(device.occasions, &Occasion::serial)) {
      continue;
    }
    const auto& name = device.name;
    list.append(
        py::make_tuple(
            decode({name.begin(), std::ranges::find(name, '\0')}),
            device.capacity_bytes,
            device.reserved_bytes,
            device.failures,
            facts.unixNs(ruler.start),
            ruler.length,
            listOf(
                std::span(device.levels).first(ruler.count),
                [](const recording::Level& level) {
                  return py::make_tuple(
                      level.least_bytes,
                      level.most_bytes,
                      level.reserved_bytes);
                }),
            holdings(
                facts,
                index,
                [](const Holder& holder) { return holder.live_bytes; }),
            occasionOf(facts, index, Occasion::kPeak),
            occasionOf(facts, index, Occasion::kFailure),
            floorsOf(facts, index)));
  }
  return list;
}

py::tuple describePressure(const recording::Process& process) {
  const recording::Pressure& pressure = process.contents.pressure;
  return py::make_tuple(
      describe(pressure.host),
      describe(pressure.cgroup),
      describe(pressure.address_space),
      pressure.is_current != 0,
      pressure.rss_bytes,
      pressure.kills,
      process.contents.memory.is_on != 0,
      process.contents.memory.failures);
}

} // namespace recscope::python
