"""`recscope stacks`."""

import argparse
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from recscope._cli import arguments, ranks, terminal
from recscope._cli.reading import read
from recscope._snapshot import COLLECTIVES, Event, Process, Snapshot, State
from recscope._text import count_of, escape, format_duration, format_path, indent, shorten

_MAX_NAMED = 4
_STATES = {
    State.RUNNING: "running",
    State.STOPPED: "stopped recording",
    State.GONE: "not running (exited, killed, or copied from elsewhere)",
}


class _Place(NamedTuple):
    """Where a thread or task is. With no `nodes`, `last` is the scope that it left last."""

    kind: str
    nodes: tuple[int, ...]
    last: int | None = None


class _Stack(NamedTuple):
    process: Process
    events: list[Event]


class _Group(NamedTuple):
    """Processes whose threads are all in the same places."""

    processes: list[Process]
    stacks: dict[_Place, list[_Stack]]

    @property
    def ranks(self) -> list[int]:
        return [p.rank for p in self.processes if p.rank is not None and not p.is_worker]


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "stacks",
        help="show what each thread is inside",
        description="Show the scopes that each thread is inside, and for how long, whether its "
        "process is alive or dead. Ranks that are in the same place are shown together.",
    )
    arguments.add_recording(parser)
    parser.set_defaults(run=_run)


def _stacks_of(
    process: Process, open_events: Sequence[Event], latest: Sequence[Event]
) -> list[tuple[_Place, _Stack]]:
    by_context = defaultdict(list)
    for event in open_events:
        by_context[event.tid, event.task].append(event)
    stacks = []
    if not any(tid == process.pid for tid, _ in by_context):
        place = _Place("main thread", (), latest[0].node if latest else None)
        stacks.append((place, _Stack(process, list(latest))))
    for (tid, task), events in by_context.items():
        kind = "task" if task else "main thread" if tid == process.pid else "thread"
        stacks.append((_Place(kind, tuple(e.node for e in events)), _Stack(process, events)))
    return stacks


def _groups_of(snapshot: Snapshot) -> list[_Group]:
    groups: dict[object, _Group] = {}
    for process, open_events, latest in zip(
        snapshot.processes, snapshot.open_events, snapshot.reader.latest(), strict=True
    ):
        if process.is_worker and process.state != State.RUNNING and not open_events:
            continue
        stacks = _stacks_of(process, open_events, [Event._make(row) for row in latest])
        places = frozenset(place for place, _ in stacks)
        group = groups.setdefault(
            (process.is_worker, process.rank is None, process.state, places),
            _Group([], defaultdict(list)),
        )
        group.processes.append(process)
        for place, stack in stacks:
            group.stacks[place].append(stack)
    # The odd one out comes first.
    return sorted(
        groups.values(),
        key=lambda group: (
            group.processes[0].is_worker,
            not group.ranks,
            _collective_of(snapshot, group) is not None,
            len(group.processes),
        ),
    )


def _collective_of(snapshot: Snapshot, group: _Group) -> str | None:
    names = (snapshot.names[node] for place in group.stacks for node in place.nodes)
    return next((name for name in names if name.startswith(COLLECTIVES)), None)


def _verdict(snapshot: Snapshot, groups: Sequence[_Group]) -> list[str]:
    of_ranks = [group for group in groups if group.ranks]
    waiting = [group for group in of_ranks if _collective_of(snapshot, group)]
    absent = [rank for group in of_ranks if group not in waiting for rank in group.ranks]
    if waiting and absent:
        inside = ranks.name_ranks(rank for group in waiting for rank in group.ranks)
        collective = escape(_collective_of(snapshot, waiting[-1]) or "")
        return [f"Waiting in {collective}: {inside}. Not there: {ranks.name_ranks(absent)}."]
    everyone = [rank for group in of_ranks for rank in group.ranks]
    most = max((group.ranks for group in of_ranks), key=len, default=[])
    if len(of_ranks) > 1 and 2 * len(most) > len(everyone):
        return [f"Not where the others are: {ranks.name_ranks(set(everyone) - set(most))}."]
    return []


def _some(numbers: Sequence[int]) -> str:
    named = ", ".join(map(str, numbers[:_MAX_NAMED]))
    return named + (", ..." if len(numbers) > _MAX_NAMED else "")


def _title(group: _Group) -> str:
    first, processes = group.processes[0], group.processes
    numbers = [process.rank for process in processes if process.rank is not None]
    if first.is_worker:
        who = count_of(len(processes), "worker")
        who += f" of {ranks.name_ranks(numbers)}" if numbers else ""
    else:
        who = ranks.name_ranks(numbers) if numbers else "main process"
    hosts = {process.host for process in processes}
    where = escape(first.host) if len(hosts) == 1 else count_of(len(hosts), "host")
    pids = f"pid{'s' * (len(processes) > 1)} {_some([process.pid for process in processes])}"
    return f"{who} ({where}, {pids}): {_STATES[State(first.state)]}"


def _span(durations: Sequence[int]) -> str:
    shortest, longest = (format_duration(max(ns, 0)) for ns in (min(durations), max(durations)))
    return shortest if shortest == longest else f"{shortest} to {longest}"


def _lasted(stacks: Sequence[_Stack], since_ns: Sequence[int]) -> str:
    lasted = _span([stack.process.last_ns - ns for stack, ns in zip(stacks, since_ns, strict=True)])
    if stacks[0].process.state != State.GONE:
        return f"for {lasted}"
    # A file has no time of death, only the last moment at which something happened.
    return f"since {_span([time.time_ns() - ns for ns in since_ns])} ago, for at least {lasted}"


def _format_place(snapshot: Snapshot, place: _Place, stacks: Sequence[_Stack]) -> list[str]:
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


def _run(options: argparse.Namespace) -> int:
    snapshot = read(options.directory, options.rank)
    groups = _groups_of(snapshot)
    notes = _verdict(snapshot, groups)
    if options.rank is None:
        notes += ranks.note_missing(snapshot)
    notes += [
        f"{cause}: {number:,}"
        for cause, number in snapshot.reader.losses()
        if cause.startswith("open scopes")
    ]
    terminal.print_sentences([*notes, ""] if notes else [])
    paragraphs = []
    for group in groups:
        lines = [terminal.bold(_title(group))]
        for place in sorted(group.stacks, key=lambda place: place.kind):
            lines += _format_place(snapshot, place, group.stacks[place])
        paragraphs.append("\n".join(lines))
    print("\n\n".join(paragraphs) or "Every process has ended, and no scope is open.")
    return 0
