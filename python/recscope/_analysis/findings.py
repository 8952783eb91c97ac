"""Applies every rule to the processes of a run, and keeps one finding for each cause."""

from collections.abc import Iterable
from typing import NamedTuple

from recscope._analysis import (
    cpu_contention,
    garbage,
    hang,
    hot_spot,
    input_bound,
    memory_growth,
    out_of_memory,
    recompiles,
    saving,
    slowdown,
    stall,
    standstill,
    straggler,
)
from recscope._analysis.facts import Facts
from recscope._analysis.processes import facts_of, spread
from recscope._reading.rows import Finding
from recscope._reading.snapshot import Snapshot

_LEAST_WINDOWS = 5
# Ranks mostly do the same, and reading the history of thousands would take seconds.
_MOST_PROCESSES = 8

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
    ):
        if not any(_explains(cause, finding) for cause in causes):
            causes.append(finding)
    return [*found, *causes, *memory_growth.find(facts)]


def _may_step(snapshot: Snapshot) -> list[int]:
    """Return the processes that have begun a step, or else all but the loaders' workers."""
    indices = [i for i, each in enumerate(snapshot.processes) if each.role != "loader worker"]
    # A launcher has none, and a server's children may have them all.
    return [i for i in indices if snapshot.pulse_of(i).has_steps] or indices


def _rank_of(finding: Finding) -> tuple[bool, int]:
    """Running out of memory has no cost in time, but may have cost the job."""
    return finding.kind != "out_of_memory", -(finding.cost_ns or 0)


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """Keep the costliest of those that several processes have, and put the costliest first."""
    kept: dict[object, Finding] = {}
    for finding in sorted(findings, key=_rank_of):
        kept.setdefault((finding.kind, finding.phase, finding.location), finding)
    return list(kept.values())


class Diagnosis(NamedTuple):
    findings: list[Finding]
    verdict: str | None  # What there is to say in their place, or beside them.
    processes: list[tuple[int, Facts]]  # Those that were looked at.
    onsets: list[int | None]  # For each finding, the index of the step that it has the number of.

    @property
    def leader(self) -> Facts | None:
        """The process whose steps stand for the run: that of the first finding, or the first."""
        return next((facts for _, facts in self.processes if facts.steps.windows), None)


def _with_ranks(snapshot: Snapshot, findings: list[Finding]) -> list[Finding]:
    """Add what only the ranks together show, in place of what each shows of the same."""
    stuck = standstill.of(snapshot) if len(snapshot.rank_processes) else None
    if stuck and standstill.is_hang(snapshot, stuck):
        findings = [each for each in findings if each.kind != "hang"]
        findings.append(standstill.describe(snapshot, stuck))
    elif stuck and stuck.absent:  # They wait for a rank that has its reasons.
        findings = [f for f in findings if (f.kind, f.phase) != ("hang", "communication")]
    judgement = straggler.judgement_of(snapshot)
    if (late := judgement.finding) is None:
        return findings
    same = [
        each
        for each in findings
        if each.rank in judgement.late
        and each.kind != "hang"
        and (each.phase == late.phase or each.kind == "cpu_contention")
        and (None in (each.location, late.location) or each.location == late.location)
        and 0 < (each.cost_ns or 0) <= 1.5 * (late.cost_ns or 0)
    ]
    # These know more of the cause.
    for each in same:
        if each.kind in ("cpu_contention", "input_bound") and late.rank is not None:
            late = late._replace(advice=each.advice)
    return [late, *(each for each in findings if each not in same)]


def _numbered(snapshot: Snapshot, finding: Finding, process: int | None) -> Finding:
    """Give it its trainer's step number. `process` is None for what the ranks show together."""
    if finding.step is None:
        return finding
    if process is not None:
        number = snapshot.numbering_of(process)
    elif finding.kind == "hang" and finding.rank is not None:
        number = snapshot.numbering_of(snapshot.rank_processes[finding.rank])
    else:
        number = straggler.numbering_of(snapshot)
    return finding._replace(step=number(finding.step))


def diagnose(snapshot: Snapshot) -> Diagnosis:
    stepping = _may_step(snapshot)
    chosen = spread(stepping, _MOST_PROCESSES)
    judgement = straggler.judgement_of(snapshot)
    if len(chosen) < len(stepping):
        chosen += [i for i in stepping if snapshot.processes[i].rank in judgement.late[:1]]
        chosen += [max(stepping, key=lambda i: snapshot.pulse_of(i).idle_ns)]
    starved = out_of_memory.of(snapshot)
    chosen += [index for index, _ in starved if index in stepping]
    processes = [(i, facts_of(snapshot, i)) for i in dict.fromkeys(chosen)]
    has_ranks = len({snapshot.processes[i].rank for i in stepping}) > 1
    origins = {}
    found = [(index, finding) for index, facts in processes for finding in findings_of(facts)]
    # The step that fills the memory is slow for that reason.
    last_steps = {(index, "stall", finding.step) for index, finding in starved}
    found = [(i, f) for i, f in found if (i, f.kind, f.step) not in last_steps]
    for index, finding in [*starved, *found]:
        rank = snapshot.processes[index].rank
        prefix = f"Rank {rank}: " if has_ranks and rank is not None else ""
        origins[finding._replace(rank=rank, text=prefix + finding.text)] = index
    findings = _merged(_with_ranks(snapshot, list(origins)))
    onsets = [finding.step for finding in findings]
    findings = [_numbered(snapshot, each, origins.get(each)) for each in findings]

    def is_not_first(entry: tuple[int, Facts]) -> bool:
        return bool(findings) and snapshot.processes[entry[0]].rank != findings[0].rank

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
    return Diagnosis(findings, verdict, sorted(processes, key=is_not_first), onsets)
