"""Applies every rule to the processes of a run, and keeps one finding for each cause."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from recscope._analysis import (
    cpu_contention,
    garbage,
    hang,
    hot_spot,
    input_bound,
    memory_growth,
    recompiles,
    saving,
    slowdown,
    stall,
)
from recscope._analysis.blame import own_frame
from recscope._analysis.facts import Facts, Workers
from recscope._reading.rows import Finding
from recscope._reading.snapshot import Snapshot, State

_LEAST_WINDOWS = 5
# Ranks mostly do the same, and reading the history of thousands would take seconds.
_MOST_PROCESSES = 8
_MOST_WORKERS = 16

_NO_STEPS = (
    "Cannot tell what is slow, because no step was seen. Name the scope that is one with --step, "
    "or call recscope.step()."
)


def _explains(cause: Finding, other: Finding) -> bool:
    """Whether `other` is only another symptom. The rules that know more of a cause come first."""
    is_large = 2 * (cause.cost_ns or 0) >= (other.cost_ns or 0)
    if cause.kind == "input_bound":
        return other.kind != "stall" and other.phase == cause.phase
    if cause.kind == "hot_spot" and cause.phase == "checkpoint":  # It counts every save.
        return other.phase == cause.phase
    is_same_place = cause.location is not None and cause.location == other.location
    if cause.kind == "slowdown":
        may_be_same = other.phase == cause.phase and None in (cause.location, other.location)
        return (is_same_place or may_be_same) and is_large
    # A hot spot's cost is that of the usual steps, so a stall on its line is on top of that.
    return cause.kind != "hot_spot" and is_same_place and is_large


def findings_of(facts: Facts) -> list[Finding]:
    found = list(hang.find(facts))
    if len(facts.windows) < _LEAST_WINDOWS:
        return found
    slowdowns, inputs = list(slowdown.find(facts)), list(input_bound.find(facts))
    # A loader that was fast at first has slowed down.
    is_new = any(
        each.phase == wait.phase and 3 * (each.cost_ns or 0) > 2 * (wait.cost_ns or 0)
        for each in slowdowns
        for wait in inputs
    )
    # Two rules may find a stall on one line, and the one that saw more of it counts.
    lines = sorted(
        [
            *hot_spot.find(facts),
            *stall.find(facts, bool(slowdowns), any(each.phase == "data" for each in inputs)),
        ],
        key=lambda each: (each.kind == "stall", -(each.cost_ns or 0)),
    )
    causes: list[Finding] = []
    for finding in (
        *cpu_contention.find(facts),
        *garbage.find(facts),
        *recompiles.find(facts),
        *(slowdowns + inputs if is_new else inputs + slowdowns),
        *saving.find(facts),
        *lines,
        *memory_growth.find(facts),
    ):
        if not any(_explains(cause, finding) for cause in causes):
            causes.append(finding)
    return found + causes


def _spread(items: Sequence[int], most: int) -> list[int]:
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
    chosen, fetching = _spread(indices, _MOST_WORKERS), None
    for i in chosen:
        stack = snapshot.steps_of(i).stack(snapshot.pulse_of(i).latest_frame)
        is_live = snapshot.processes[i].last_ns > parent.last_ns - hang.LEAST_NS
        if is_live and any(frame.file.endswith("/_utils/fetch.py") for frame in stack):
            fetching = own_frame(stack)
    return Workers([snapshot.steps_of(i) for i in chosen], len(indices), fetching)


def facts_of(snapshot: Snapshot, index: int) -> Facts:
    return Facts(
        snapshot.steps_of(index),
        snapshot.path,
        snapshot.pulse_of(index),
        snapshot.processes[index].state == State.STOPPED,
        functools.partial(_workers_of, snapshot, index),
    )


def _may_step(snapshot: Snapshot) -> list[int]:
    """Return the processes that have begun a step, or else all but the loaders' workers."""
    indices = [i for i, each in enumerate(snapshot.processes) if each.role != "loader worker"]
    # A launcher has none, and a server's children may have them all.
    return [i for i in indices if snapshot.pulse_of(i).has_steps] or indices


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """Keep the costliest of those that several processes have, and put the costliest first."""
    kept: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: -(finding.cost_ns or 0)):
        kept.setdefault((finding.kind, finding.phase, finding.location), finding)
    return list(kept.values())


class Diagnosis(NamedTuple):
    findings: list[Finding]
    verdict: str | None  # What there is to say in their place, or beside them.
    processes: list[tuple[int, Facts]]  # Those that were looked at.

    @property
    def leader(self) -> Facts | None:
        """The process whose steps stand for the run: that of the first finding, or the first."""
        return next((facts for _, facts in self.processes if facts.steps.windows), None)


def diagnose(snapshot: Snapshot) -> Diagnosis:
    stepping = _may_step(snapshot)
    chosen = _spread(stepping, _MOST_PROCESSES)
    if len(chosen) < len(stepping):
        odd = snapshot.straggler and snapshot.straggler.rank
        chosen += [i for i in stepping if odd and snapshot.processes[i].rank == odd]
        chosen += [max(stepping, key=lambda i: snapshot.pulse_of(i).idle_ns)]
    processes = [(i, facts_of(snapshot, i)) for i in dict.fromkeys(chosen)]
    has_ranks = len({snapshot.processes[i].rank for i in stepping}) > 1
    findings = []
    for index, facts in processes:
        rank = snapshot.processes[index].rank
        prefix = f"Rank {rank}: " if has_ranks and rank is not None else ""
        findings += [f._replace(rank=rank, text=prefix + f.text) for f in findings_of(facts)]
    findings = _merged(findings)

    def order(entry: tuple[int, Facts]) -> tuple[bool, int]:
        process = snapshot.processes[entry[0]]
        return bool(findings) and process.rank != findings[0].rank, -process.attempt

    verdict = None
    if not any(facts.steps.windows for _, facts in processes):
        verdict = None if findings else _NO_STEPS
    elif all(len(facts.windows) < _LEAST_WINDOWS for _, facts in processes):
        verdict = None if findings else "Cannot tell what is slow, because there are too few steps."
    elif len(processes) < len(stepping):
        verdict = (
            f"{'These are from' if findings else 'Nothing stands out in'} {len(processes)} of the "
            f"{len(stepping):,} processes. For another, give --rank."
        )
    elif not findings:
        verdict = "Nothing stands out."
    return Diagnosis(findings, verdict, sorted(processes, key=order))
