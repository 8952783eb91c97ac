#include "python/reader/process.h"

#include "recording/analysis/kernel_times.h"

namespace recscope::python {
namespace {

using recording::Contents;
using recording::Process;

py::object rankOf(const Process& process) {
  const int32_t rank = process.identity().rank;
  return noneUnless(rank >= 0, rank);
}

py::object describeEvent(
    const Process& process,
    const recording::Event& event) {
  const Contents& contents = process.contents;
  return makeRow(
      "snapshot.Event",
      {{"name", contents.nameOf(event)},
       {"node", process.nodes[event.path]},
       {"args", event.args ? toPython(*event.args) : py::none()},
       {"start_ns", contents.unixNs(event.start_ns)},
       {"end_ns", noneUnless(event.end_ns != 0, contents.unixNs(event.end_ns))},
       {"pid", event.pid},
       {"tid", event.tid},
       {"rank", rankOf(process)},
       {"task", event.task},
       {"idle_ns", contents.idleNs(event)},
       {"is_suspended", event.suspended_since_ns != 0}});
}

} // namespace

py::object describeProcess(const Process& process) {
  const Contents& contents = process.contents;
  const recording::Identity& identity = process.identity();
  return makeRow(
      "snapshot.Process",
      {{"host", process.host()},
       {"pid", identity.pid},
       {"rank", rankOf(process)},
       {"world_size", identity.world_size},
       {"keeps_slowest", identity.num_kept != 0},
       {"role", recording::kRoleNames.at(static_cast<size_t>(process.role))},
       {"attempt", contents.header.attempt},
       {"state", process.state},
       {"first_ns", contents.unixNs(contents.first_ns)},
       {"last_ns", contents.unixNs(contents.last_ns)},
       {"behind_ns", process.behind_ns}});
}

py::list describeEvents(
    const Process& process,
    std::span<const recording::Event> events) {
  py::list list;
  for (const recording::Event& event : events) {
    if (event.type == recording::RecordType::Scope) {
      list.append(describeEvent(process, event));
    }
  }
  return list;
}

py::object describePulse(const Process& process) {
  const recording::Pulse& pulse = process.contents.pulse;
  const bool is_in_step =
      pulse.progress_ns != 0 && pulse.phase < recording::kPhaseNames.size();
  const uint64_t idle_ns = is_in_step && pulse.heartbeat_ns > pulse.progress_ns
      ? pulse.heartbeat_ns - pulse.progress_ns
      : 0;
  return makeRow(
      "steps.Pulse",
      {{"idle_ns", idle_ns},
       {"phase", is_in_step ? pulse.phase : 0},
       {"stuck_frame", pulse.stuck_frame},
       {"latest_frame", pulse.latest_frame},
       {"uses_device", pulse.uses_device != 0},
       {"has_steps", is_in_step || process.contents.has_steps}});
}

py::object describeLife(const Process& process) {
  const Contents& contents = process.contents;
  const recording::Life& life = contents.life;
  const bool has_stages = life.birth_ns != 0;
  return makeRow(
      "steps.Life",
      {{"birth_ns",
        contents.unixNs(has_stages ? life.birth_ns : contents.first_ns)},
       {"last_ns", contents.unixNs(contents.last_ns)},
       {"first_step_ns",
        noneUnless(
            life.first_step_ns != 0, contents.unixNs(life.first_step_ns))},
       {"suspended_ns", life.suspended_ns},
       {"queued_at_first_step_ns", life.queued_at_first_step_ns},
       {"step_name",
        std::string_view(life.step_name.data(), life.step_name_bytes)},
       {"has_stages", has_stages}});
}

py::object describeAccelerators(const Process& process) {
  const auto& accelerators = process.contents.life.accelerators;
  return makeRow(
      "steps.Accelerators",
      {{"number", accelerators.count},
       {"model", textIn(accelerators.model)},
       {"capability", accelerators.capability},
       {"uses_tf32", accelerators.uses_tf32 != 0},
       {"memory_bytes", accelerators.memory_bytes},
       {"reserved_bytes", accelerators.reserved_bytes}});
}

py::object describeNumbering(const Process& process) {
  const auto entries = listOf(
      process.contents.renumberings,
      [](const auto& each) { return py::make_tuple(each.index, each.number); });
  return makeRow("steps.Numbering", {{"entries", entries}});
}

py::object describeKernelTimes(const Process& process) {
  const recording::KernelTimes times = recording::kernelTimes(process.contents);
  return makeRow(
      "kernel_times.KernelTimes",
      {{"number", times.count}, {"phases", times.phases.ns}});
}

} // namespace recscope::python
