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

_MAX_CALLS = 5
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


def kept_calls(snapshot: Snapshot, limit: int = _MAX_CALLS) -> list[SlowScope]:
    """Return the scopes that `keep_slowest` kept, slowest first."""
    kept = [(event, i) for i, events in enumerate(snapshot.kept_events) for event in events]
    kept.sort(key=lambda pair: -pair[0].duration_ns)
    late = straggler.rank_of(snapshot)
    calls: list[SlowScope] = []
    while kept and len(calls) < limit:
        # A call that is slow on one rank is slow on all, but the others only show their wait. So of
        # the ranks that kept the same call, take the one that waited least.
        slowest = kept[0][0]
        same = [pair for pair in kept if pair[0] is slowest or _is_same_call(pair[0], slowest)]
        taken = set(same)
        kept = [pair for pair in kept if pair not in taken]
        same.sort(key=lambda pair: pair[0].rank != late)
        compared = (_take_apart_kept(snapshot, *pair) for pair in same[:_MAX_RANKS_COMPARED])
        calls.append(min(compared, key=lambda call: (call.collective_ns, -call.event.duration_ns)))
    return sorted(calls, key=lambda call: -call.event.duration_ns)


def _shared_ns(one: Event, other: Event) -> int:
    return min(one.end_ns or 0, other.end_ns or 0) - max(one.start_ns, other.start_ns)


def _is_same_call(one: Event, other: Event) -> bool:
    return one.rank != other.rank and 2 * _shared_ns(one, other) > other.duration_ns


def recent_calls(snapshot: Snapshot) -> list[SlowScope]:
    """Return the slowest recent calls of the costliest repeated scope, from the events of one
    process. The page shows these for a run that kept none."""
    repeated = [scope for scope in snapshot.scopes.values() if scope.count >= _MAX_CALLS]
    if not repeated:
        return []
    node = max(repeated, key=lambda scope: scope.total_ns).node
    # The straggler's calls show the cause of a delay, and the others' only the wait.
    rank = straggler.rank_of(snapshot)
    processes = snapshot.processes
    for process in sorted(range(len(processes)), key=lambda i: processes[i].rank != rank):
        events = snapshot.finished_events(process)
        calls = [event for event in events if event.node == node]
        if "events overwritten" in snapshot.reader.losses():
            del calls[:1]  # The rings may have lost the oldest call's first children.
        if calls:
            calls.sort(key=lambda call: -call.duration_ns)
            return [_take_apart(snapshot, call, events) for call in calls[:_MAX_CALLS]]
    return []


def _take_apart_kept(snapshot: Snapshot, call: Event, process: int) -> SlowScope:
    between = call.start_ns, call.start_ns + call.duration_ns
    return _take_apart(snapshot, call, snapshot.finished_events(process, between))


def _typical_ns(scope: Scope, outer: Scope) -> int:
    """Return the time of a scope in a typical call of `outer`. It comes from the median, which slow
    calls do not sway, and is 0 for a scope that most calls lack."""
    per_call = scope.count / max(outer.count, 1)
    if per_call < 0.5:
        return 0
    return round(per_call * (scope.p50_ns or scope.total_ns / scope.count))


def _take_apart(snapshot: Snapshot, call: Event, events: Sequence[Event]) -> SlowScope:
    inside = {call.node: None}
    for node in snapshot.scopes:
        if snapshot.parents[node] in inside:
            inside[node] = None
    counts, totals = Counter({call.node: 1}), Counter({call.node: call.total_ns})
    for event in events:
        if (
            0 <= event.start_ns - call.start_ns <= call.duration_ns - event.duration_ns
            and (event.pid, event.tid, event.task) == (call.pid, call.tid, call.task)
            and event.node != call.node
        ):
            counts[event.node] += 1
            totals[event.node] += event.total_ns

    usual = snapshot.scopes[call.node]
    typical = {node: _typical_ns(snapshot.scopes[node], usual) for node in inside}
    shown = {node for node in inside if counts[node] or typical[node]}
    for node in reversed(inside):
        if node in shown and node != call.node:
            shown.add(snapshot.parents[node])
    parts = {n: Part(n, counts[n], totals[n], typical[n]) for n in inside if n in shown}

    culprit, excesses = None, {node: part.excess_ns for node, part in parts.items()}
    if excesses[call.node] > 0:
        blamed = deepest_scope(excesses, excesses[call.node], snapshot.depths.__getitem__)
        culprit = parts[blamed or call.node]
    collectives = (_shared_ns(call, e) for e in events if e.name.startswith(COLLECTIVES))
    return SlowScope(call, list(parts.values()), culprit, max([0, *collectives]))
