#include "python/reader/memory.h"

namespace recscope::python {
namespace {

using recording::DeviceMemory;
using recording::Holder;
using recording::HolderKey;
using recording::MemoryOccasion;

py::object
describeHolding(const StepFacts& facts, HolderKey key, uint64_t bytes) {
  return makeRow(
      "memory.Holding",
      {{"node", facts.nodeOf(key.path)},
       {"frame", key.frame},
       {"phase", key.phase},
       {"use", key.use},
       {"size", bytes}});
}

// Describes the holders of one device for which `bytes` does not return 0.
template <typename Bytes>
py::list describeHoldings(const StepFacts& facts, size_t device, Bytes bytes) {
  py::list list;
  for (const Holder& holder : facts.contents.memory.holders) {
    if (holder.key.device == device && bytes(holder) != 0) {
      list.append(describeHolding(facts, holder.key, bytes(holder)));
    }
  }
  return list;
}

py::object
describeOccasion(const StepFacts& facts, size_t device, size_t which) {
  const MemoryOccasion& occasion =
      facts.contents.memory.devices[device].occasions[which];
  if (occasion.serial == 0) {
    return py::none();
  }
  const auto bytes = [&](const Holder& holder) {
    return holder.bytesOn(which, occasion);
  };
  return makeRow(
      "memory.MemoryOccasion",
      {{"ns", facts.unixNs(occasion.ns)},
       {"step", noneUnless(occasion.step != 0, occasion.step - 1)},
       {"live_bytes", occasion.live_bytes},
       {"reserved_bytes", occasion.reserved_bytes},
       {"asker", describeHolding(facts, occasion.asker, occasion.asked_bytes)},
       {"holdings", describeHoldings(facts, device, bytes)}});
}

py::list describeFloors(const StepFacts& facts, size_t device) {
  const auto& head = facts.contents.memory.head;
  py::list list;
  for (size_t i = 0; i < head.floors.count; ++i) {
    const auto bytes = [&](const Holder& holder) {
      return static_cast<uint64_t>(holder.floors[i]);
    };
    list.append(makeRow(
        "memory.Floor",
        {{"first_step", head.floors.start + (i * head.floors.length)},
         {"start_ns", facts.unixNs(head.floor_start_ns[i])},
         {"holdings", describeHoldings(facts, device, bytes)}}));
  }
  return list;
}

py::object describeLevel(const recording::Level& level) {
  return makeRow(
      "memory.Level",
      {{"least_bytes", level.least_bytes},
       {"most_bytes", level.most_bytes},
       {"reserved_bytes", level.reserved_bytes}});
}

py::object describeDevice(const StepFacts& facts, size_t index) {
  const DeviceMemory& device = facts.contents.memory.devices[index];
  const recording::Ruler& periods = facts.contents.memory.head.levels;
  const auto levels = std::span(device.levels).first(periods.count);
  const auto live_bytes = [](const Holder& holder) {
    return holder.live_bytes;
  };
  return makeRow(
      "memory.Device",
      {{"name", textIn(device.name)},
       {"capacity_bytes", device.capacity_bytes},
       {"reserved_bytes", device.reserved_bytes},
       {"failures", device.failures},
       {"start_ns", facts.unixNs(periods.start)},
       {"period_ns", periods.length},
       {"levels", listOf(levels, &describeLevel)},
       {"holdings", describeHoldings(facts, index, live_bytes)},
       {"peak", describeOccasion(facts, index, MemoryOccasion::kPeak)},
       {"failure", describeOccasion(facts, index, MemoryOccasion::kFailure)},
       {"floors", describeFloors(facts, index)}});
}

py::object describeLimit(const recording::Limit& limit) {
  return makeRow(
      "memory.Limit",
      {{"size", limit.bytes},
       {"used_bytes", limit.used_bytes},
       {"rise_bytes", limit.rise_bytes}});
}

} // namespace

py::list describeDevices(const StepFacts& facts) {
  const auto& devices = facts.contents.memory.devices;
  py::list list;
  for (size_t index = 0; index < devices.size(); ++index) {
    if (std::ranges::any_of(
            devices[index].occasions, &MemoryOccasion::serial)) {
      list.append(describeDevice(facts, index));
    }
  }
  return list;
}

py::object describePressure(const recording::Process& process) {
  const recording::Pressure& pressure = process.contents.pressure;
  return makeRow(
      "memory.Pressure",
      {{"host", describeLimit(pressure.host)},
       {"cgroup", describeLimit(pressure.cgroup)},
       {"address_space", describeLimit(pressure.address_space)},
       {"is_current", pressure.is_current != 0},
       {"rss_bytes", pressure.rss_bytes},
       {"kills", pressure.kills},
       {"tracks_tensors", process.contents.memory.is_on != 0},
       {"failures", process.contents.memory.failures}});
}

} // namespace recscope::python
