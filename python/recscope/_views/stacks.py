"""What `recscope stacks` prints."""

import time
from collections.abc import Sequence

from recscope._analysis.blame import name_line, own_frame
from recscope._analysis.hangs import collective_wait, stuck_threads
from recscope._analysis.hangs.stack_groups import (
    Place,
    Stack,
    StackGroup,
    outliers_of,
    stack_groups_of,
)
from recscope._analysis.processes import facts_of
from recscope._analysis.rules import collective_hang
from recscope._reading.formatting import count_of, escape, format_duration, format_path, name_ranks
from recscope._reading.snapshot import Snapshot, State
from recscope._views import ranks, terminal
from recscope._views.table import format_losses
from recscope._views.text import indent, shorten

_MAX_NAMED = 4
_STATES = {
    State.RUNNING: "running",
    State.STOPPED: "stopped recording",
    State.GONE: "not running",
}


def _some(numbers: Sequence[int]) -> str:
    named = ", ".join(map(str, numbers[:_MAX_NAMED]))
    return named + (", ..." if len(numbers) > _MAX_NAMED else "")


def _title(group: StackGroup) -> str:
    first, processes = group.processes[0], group.processes
    numbers = [process.rank for process in processes if process.rank is not None]
    if first.is_worker:
        who = count_of(len(processes), "worker")
        who += f" of {name_ranks(numbers)}" if numbers else ""
    else:
        who = name_ranks(numbers) if numbers else "main process"
    hosts = {process.host for process in processes}
    where = escape(first.host) if len(hosts) == 1 else count_of(len(hosts), "host")
    pids = f"pid{'s' if len(processes) > 1 else ''} {_some([process.pid for process in processes])}"
    state = ", ".join([_STATES[State(first.state)], *ranks.describe_lag(processes)])
    return f"{who} ({where}, {pids}): {state}"


def _span(durations: Sequence[int]) -> str:
    shortest, longest = (format_duration(max(ns, 0)) for ns in (min(durations), max(durations)))
    return shortest if shortest == longest else f"{shortest} to {longest}"


def _lasted(stacks: Sequence[Stack], since_ns: Sequence[int]) -> str:
    lasted = _span([stack.process.last_ns - ns for stack, ns in zip(stacks, since_ns, strict=True)])
    if stacks[0].process.state != State.GONE:
        return f"for {lasted}"
    # A file has no time of death, only that of the process's last activity.
    return f"since {_span([time.time_ns() - ns for ns in since_ns])} ago, for at least {lasted}"


def _format_place(snapshot: Snapshot, place: Place, stacks: Sequence[Stack]) -> list[str]:
    if not place.nodes:
        if place.last is None:
            return ["  main thread: in no scope"]
        lasted = _lasted(stacks, [stack.events[0].end_ns or 0 for stack in stacks])
        last = format_path(snapshot.path(place.last))
        return [f"  main thread: in no scope {lasted}, after {last}"]
    who = place.kind
    if place.kind != "main thread":
        tids = _some(sorted({stack.events[0].tid for stack in stacks}))
        who = f"{count_of(len(stacks), place.kind)} (tid {tids})"
    lines = [f"  {who}"]
    for level, node in enumerate(place.nodes):
        events = [stack.events[level] for stack in stacks]
        names, args = {event.name for event in events}, {event.args for event in events}
        name = names.pop() if len(names) == 1 else snapshot.names[node]
        if len(args) == 1 and events[0].args:
            name += f" ({events[0].args})"
        lasted = _lasted(stacks, [event.start_ns for event in events])
        label = indent(name, level + 3)
        if (width := terminal.width()) is not None:
            label = shorten(label, max(width - len(lasted) - 2, 24))
        lines.append(f"{label}  {lasted}")
    return lines


def _format_lines(snapshot: Snapshot, group: StackGroup) -> list[str]:
    """Return where the latest stack sample of the group's first process was."""
    if group.processes[0].state == State.STOPPED:
        return []
    index = snapshot.processes.index(group.processes[0])
    frame = own_frame(snapshot.latest_stack(index))
    whose = f" of pid {group.processes[0].pid}" if len(group.processes) > 1 else ""
    lines = [f"  latest sample{whose}: {name_line(frame)}"] if frame else []
    facts = facts_of(snapshot, index)
    if not (stuck := facts.steps.notes.stuck):
        return lines
    lines += [f"    in {name}" for name in stuck_threads.native_stack(facts)]
    for thread in stuck.threads[1:]:
        if other := own_frame(facts.steps.stack(thread.frame)):
            lines.append(f"  thread {thread.tid}: {name_line(other)}")
    return lines


def print_stacks(snapshot: Snapshot, has_every_rank: bool) -> None:
    stuck = collective_wait.find_wait(snapshot) if has_every_rank else None
    said = stuck and collective_wait.describe_wait(stuck)
    if stuck and (stuck.ended or collective_wait.is_hang(snapshot, stuck)):
        said = collective_hang.describe(snapshot, stuck).sentence
    groups = stack_groups_of(snapshot, by_line=bool(said))
    outliers = outliers_of(groups)
    notes = [f"Not where the others are: {name_ranks(outliers)}."] if outliers else []
    if said:
        notes = [said]
    elif has_every_rank:
        notes += ranks.note_missing(snapshot)
    notes += [loss for loss in format_losses(snapshot) if loss.startswith("open scopes")]
    terminal.print_sentences([*notes, ""] if notes else [])
    paragraphs = []
    for group in groups:
        lines = [terminal.bold(_title(group))]
        lines += _format_lines(snapshot, group)
        for place in sorted(group.stacks, key=lambda place: place.kind):
            lines += _format_place(snapshot, place, group.stacks[place])
        paragraphs.append("\n".join(lines))
    print("\n\n".join(paragraphs) or "Every process has ended, and no scope is open.")
