"""Compares single slow calls of a scope with a typical call, for `keep_slowest` and the page.

The rules read the history of steps. This reads events, because a kept scope need not be a step, and
old recordings have no history. `blame.py` picks the scope to blame for both.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from recscope._analysis.blame import deepest_scope
from recscope._analysis.rules import straggler
from recscope._reading.columns import Scope
from recscope._reading.snapshot import COLLECTIVES, Event, Snapshot

_MAX_STEPS = 5
_MAX_RANKS_COMPARED = 8  # Each rank's file has to be read again.


class Part(NamedTuple):
    """The calls of one path within a slow scope."""

    node: int
    count: int  # type: ignore[assignment]
    total_ns: int
    typical_ns: int

    @property
    def excess_ns(self) -> int:
        return self.total_ns - self.typical_ns


class SlowScope(NamedTuple):
    event: Event
    parts: list[Part]  # The scope itself comes first, and each part after its parent.
    culprit: Part | None  # The part to blame, if the scope took longer than is typical.
    collective_ns: int  # The longest overlap with one collective, on any thread.


def kept_steps(snapshot: Snapshot, limit: int = _MAX_STEPS) -> list[SlowScope]:
    """Return the scopes that `keep_slowest` kept, slowest first."""
    kept = [(event, i) for i, events in enumerate(snapshot.kept_events) for event in events]
    kept.sort(key=lambda pair: -pair[0].duration_ns)
    late = straggler.rank_of(snapshot)
    steps: list[SlowScope] = []
    while kept and len(steps) < limit:
        # A step that is slow on one rank is slow on all, but the others only show their wait. So of
        # the ranks that kept the same step, take the one that waited least.
        slowest = kept[0][0]
        same = [pair for pair in kept if pair[0] is slowest or _is_same_step(pair[0], slowest)]
        taken = set(same)
        kept = [pair for pair in kept if pair not in taken]
        same.sort(key=lambda pair: pair[0].rank != late)
        compared = (_take_apart_kept(snapshot, *pair) for pair in same[:_MAX_RANKS_COMPARED])
        steps.append(min(compared, key=lambda step: (step.collective_ns, -step.event.duration_ns)))
    return sorted(steps, key=lambda step: -step.event.duration_ns)


def _shared_ns(one: Event, other: Event) -> int:
    return min(one.end_ns or 0, other.end_ns or 0) - max(one.start_ns, other.start_ns)


def _is_same_step(one: Event, other: Event) -> bool:
    return one.rank != other.rank and 2 * _shared_ns(one, other) > other.duration_ns


def recent_steps(snapshot: Snapshot) -> list[SlowScope]:
    """Return the slowest recent calls of the costliest repeated scope, from the events of one
    process. The page shows these for a run that kept none."""
    repeated = [scope for scope in snapshot.scopes.values() if scope.count >= _MAX_STEPS]
    if not repeated:
        return []
    node = max(repeated, key=lambda scope: scope.total_ns).node
    # The straggler's steps show the cause of a delay, and the others' only the wait.
    rank = straggler.rank_of(snapshot)
    processes = snapshot.processes
    for process in sorted(range(len(processes)), key=lambda i: processes[i].rank != rank):
        events = snapshot.finished_events(process)
        steps = [event for event in events if event.node == node]
        if "events overwritten" in snapshot.reader.losses():
            del steps[:1]  # The rings may have lost the oldest step's first children.
        if steps:
            steps.sort(key=lambda step: -step.duration_ns)
            return [_take_apart(snapshot, step, events) for step in steps[:_MAX_STEPS]]
    return []


def _take_apart_kept(snapshot: Snapshot, step: Event, process: int) -> SlowScope:
    between = step.start_ns, step.start_ns + step.duration_ns
    return _take_apart(snapshot, step, snapshot.finished_events(process, between))


def _typical_ns(scope: Scope, step: Scope) -> int:
    """Return the time of a scope in a typical step. It comes from the median call, which the slow
    steps do not sway, and is 0 for a scope that most steps lack."""
    per_step = scope.count / max(step.count, 1)
    if per_step < 0.5:
        return 0
    return round(per_step * (scope.p50_ns or scope.total_ns / scope.count))


def _take_apart(snapshot: Snapshot, step: Event, events: Sequence[Event]) -> SlowScope:
    inside = {step.node: None}
    for node in snapshot.scopes:
        if snapshot.parents[node] in inside:
            inside[node] = None
    counts, totals = Counter({step.node: 1}), Counter({step.node: step.total_ns})
    for event in events:
        if (
            0 <= event.start_ns - step.start_ns <= step.duration_ns - event.duration_ns
            and (event.pid, event.tid, event.task) == (step.pid, step.tid, step.task)
            and event.node != step.node
        ):
            counts[event.node] += 1
            totals[event.node] += event.total_ns

    usual = snapshot.scopes[step.node]
    typical = {node: _typical_ns(snapshot.scopes[node], usual) for node in inside}
    shown = {node for node in inside if counts[node] or typical[node]}
    for node in reversed(inside):
        if node in shown and node != step.node:
            shown.add(snapshot.parents[node])
    parts = {n: Part(n, counts[n], totals[n], typical[n]) for n in inside if n in shown}

    culprit, excesses = None, {node: part.excess_ns for node, part in parts.items()}
    if excesses[step.node] > 0:
        blamed = deepest_scope(excesses, excesses[step.node], snapshot.depths.__getitem__)
        culprit = parts[blamed or step.node]
    collectives = (_shared_ns(step, e) for e in events if e.name.startswith(COLLECTIVES))
    return SlowScope(step, list(parts.values()), culprit, max([0, *collectives]))
