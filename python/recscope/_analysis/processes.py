"""Gathers the facts of one process, with those of its loaders' workers and its peers."""

import functools
from collections.abc import Sequence

from recscope._analysis.blame import own_frame
from recscope._analysis.facts import Facts, Peers, Workers
from recscope._analysis.hangs import progress
from recscope._reading.snapshot import Snapshot

_MOST_WORKERS = 16


def sample_evenly(items: Sequence[int], most: int) -> list[int]:
    """Return at most `most` of the items, evenly spaced."""
    count = min(len(items), most)
    return [items[i * len(items) // count] for i in range(count)]


def _workers_of(snapshot: Snapshot, index: int) -> Workers:
    parent = snapshot.processes[index]
    indices = [
        i
        for i, process in enumerate(snapshot.processes)
        if process.role == "loader worker"
        and (process.host, process.rank, process.attempt)
        == (parent.host, parent.rank, parent.attempt)
    ]
    chosen, fetching = sample_evenly(indices, _MOST_WORKERS), None
    for i in chosen:
        stack = snapshot.steps_of(i).stack(snapshot.pulse_of(i).latest_frame)
        is_live = snapshot.processes[i].last_ns > parent.last_ns - progress.LEAST_NS
        if is_live and any(frame.module == "torch/utils/data/_utils/fetch.py" for frame in stack):
            fetching = own_frame(stack)
    return Workers([facts_of(snapshot, i) for i in chosen], len(indices), fetching)


def _peers_of(snapshot: Snapshot, index: int) -> Peers:
    own, stuck = snapshot.processes[index], snapshot.steps_of(index).notes.stuck
    near = {
        i: each
        for i, each in enumerate(snapshot.processes)
        if i != index and (each.host, each.attempt) == (own.host, own.attempt)
    }
    spans = [
        (first_ns, near[i].last_ns, near[i].rank is not None)
        for i in snapshot.principals
        if i in near and (first_ns := snapshot.life_of(i).first_step_ns)
    ]
    ended = dict(stuck.ended if stuck else ())
    deaths = {x.pid: snapshot.steps_of(i).notes.death for i, x in near.items() if x.pid in ended}
    return Peers(spans, {pid: death for pid, death in deaths.items() if death})


def facts_of(snapshot: Snapshot, index: int) -> Facts:
    finders = (
        functools.partial(_workers_of, snapshot, index),
        functools.partial(_peers_of, snapshot, index),
    )
    return snapshot.remembered(("facts", index), lambda: Facts(snapshot, index, *finders))
