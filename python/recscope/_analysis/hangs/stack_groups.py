"""Groups the processes whose threads are inside the same scopes, for `recscope stacks`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from recscope._analysis.blame import own_frame
from recscope._reading.snapshot import Event, Process, Snapshot, State, is_collective


class Place(NamedTuple):
    """The open scopes of a thread or a task. If it has none, `last` is the scope that it left
    last."""

    kind: str
    nodes: tuple[int, ...]
    last: int | None = None


class Stack(NamedTuple):
    process: Process
    events: list[Event]


class StackGroup(NamedTuple):
    """Processes whose threads are all in the same places."""

    processes: list[Process]
    stacks: dict[Place, list[Stack]]

    @property
    def ranks(self) -> list[int]:
        return [p.rank for p in self.processes if p.rank is not None and not p.is_worker]


def _stacks_of(snapshot: Snapshot, index: int) -> list[tuple[Place, Stack]]:
    process = snapshot.processes[index]
    by_context = defaultdict(list)
    for event in snapshot.open_events[index]:
        if not event.is_suspended:
            by_context[event.tid, event.task].append(event)
    stacks = []
    if not any(tid == process.pid for tid, _ in by_context):
        latest = snapshot.latest_event(index)
        place = Place("main thread", (), latest.node if latest else None)
        stacks.append((place, Stack(process, [latest] if latest else [])))
    for (tid, task), events in by_context.items():
        kind = "task" if task else "main thread" if tid == process.pid else "thread"
        stacks.append((Place(kind, tuple(e.node for e in events)), Stack(process, events)))
    return stacks


def stack_groups_of(snapshot: Snapshot, by_line: bool) -> list[StackGroup]:
    """With `by_line`, the ranks of a group must also be on the same line. That only makes sense in
    a job that hangs, whose lines do not change."""
    groups: dict[object, StackGroup] = {}
    for index, process in enumerate(snapshot.processes):
        open_events = snapshot.open_events[index]
        if process.is_worker and process.state != State.RUNNING and not open_events:
            continue
        stacks = _stacks_of(snapshot, index)
        places = frozenset(place for place, _ in stacks)
        has_line = by_line and not process.is_worker and process.state != State.STOPPED
        frame = own_frame(snapshot.latest_stack(index)) if has_line else None
        line = frame and frame.location
        group = groups.setdefault(
            (process.is_worker, process.rank is None, process.state, places, line),
            StackGroup([], defaultdict(list)),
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


def _collective_of(snapshot: Snapshot, group: StackGroup) -> str | None:
    names = (snapshot.names[node] for place in group.stacks for node in place.nodes)
    return next((name for name in names if is_collective(name)), None)


def outliers_of(groups: Sequence[StackGroup]) -> list[int]:
    """Return the ranks that are not where most are."""
    of_ranks = [group for group in groups if group.ranks]
    everyone = [rank for group in of_ranks for rank in group.ranks]
    most = max((group.ranks for group in of_ranks), key=len, default=[])
    return sorted(set(everyone) - set(most)) if 2 * len(most) > len(everyone) else []
