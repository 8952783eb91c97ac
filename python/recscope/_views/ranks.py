"""Sentences about a run's processes and ranks."""

import itertools
from collections.abc import Iterable

from recscope._analysis.ranks import missing_ranks, ranks_of, stuck_ranks
from recscope._reading.snapshot import ROOT, Snapshot, State
from recscope._reading.words import count_of, format_duration, format_path


def name_ranks(ranks: Iterable[int]) -> str:
    """Return "rank 3", or "ranks 0-2, 4"."""
    numbers = sorted(set(ranks))
    spans = []
    for _, group in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in group)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(spans)}"


def facts(snapshot: Snapshot) -> list[str]:
    """Return what there is to say of the run as a whole, in a few words each."""
    processes, ranks = snapshot.processes, ranks_of(snapshot)
    found = []
    if ranks:
        found.append(count_of(len(ranks), "rank") if len(ranks) > 1 else name_ranks(ranks))
    if len(processes) > len(ranks):
        found.append(count_of(len(processes), "process", "processes"))
    if (hosts := len({process.host for process in processes})) > 1:
        found.append(count_of(hosts, "host"))
    found.append(format_duration(snapshot.last_ns - snapshot.first_ns))
    if running := sum(process.state == State.RUNNING for process in processes):
        found.append("running" if running == len(processes) else f"{running:,} still running")
    return found


def note_missing(snapshot: Snapshot) -> list[str]:
    missing = missing_ranks(snapshot)
    return [f"There is no file from {name_ranks(missing)}."] if missing else []


def note_straggler(snapshot: Snapshot) -> list[str]:
    if len(ranks_of(snapshot)) < 2:
        return []
    if stuck := stuck_ranks(snapshot):
        absent = set(ranks_of(snapshot)) - set(stuck)
        others = f" Not there: {name_ranks(absent)}." if absent else ""
        return [f"Still in a collective: {name_ranks(stuck)}.{others} See recscope stacks."]
    if len(snapshot.reader.collective_times()) < 2:
        if any(name.startswith("nccl:") for name in snapshot.names):
            return ["NCCL waits on the GPU. Record with --gpu to learn which rank it waits for."]
        return ["No collective was recorded, so there is no telling which rank is a straggler."]
    straggler = snapshot.straggler
    if straggler is None:
        return ["No straggler: the ranks wait for each other about equally."]
    if straggler.node == ROOT:
        where = "No one scope accounts for that, so the time may pass outside any."
    else:
        where = (
            f"It loses {format_duration(straggler.lost_ns)} in "
            f"{'the backward pass of ' * straggler.is_backward}"
            f"{format_path(snapshot.path(straggler.node))}."
        )
    return [
        f"Rank {straggler.rank} is the straggler: the typical other rank waits "
        f"{format_duration(straggler.waited_ns)} longer in collectives. {where}"
    ]
