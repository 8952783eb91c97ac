"""Applies every rule to the processes of a run, and makes findings of the claims that stand."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from recscope._analysis import (
    communication,
    compile_time,
    costly_operators,
    cpu_contention,
    device_waits,
    device_work,
    ends,
    garbage,
    hang,
    hooks,
    hot_spot,
    input_bound,
    inputs,
    kept_graphs,
    launches,
    out_of_memory,
    overhead,
    precision,
    recomputation,
    saving,
    slowdown,
    stall,
    standstill,
    straggler,
    switches,
    throttling,
    verdict,
    worker_memory,
    worker_restarts,
)
from recscope._analysis.claims import Claim, render, resolve
from recscope._analysis.facts import Facts
from recscope._analysis.processes import facts_of, spread
from recscope._reading.phases import Phase
from recscope._reading.rows import Finding
from recscope._reading.snapshot import Snapshot

_OF_MEMORY = ("kept_graphs", "memory_growth", "worker_memory")

# A rule that knows more of a cause has the first pick of the time. Those about the whole job, in
# _of_the_job, come before all of these, and every fault comes before any trade.
RULES = (
    hang,
    cpu_contention,
    throttling,
    garbage,
    compile_time,
    switches,
    inputs,
    hooks,
    worker_restarts,
    slowdown,
    input_bound,
    saving,
    stall,
    device_work,
    device_waits,
    recomputation,
    precision,
    costly_operators,
    overhead,
    hot_spot,
    launches,
    ends,
    kept_graphs,
    worker_memory,
)

# Ranks mostly do the same, and reading the history of thousands would take seconds.
_MOST_PROCESSES = 8


class Diagnosis(NamedTuple):
    findings: list[Finding]
    verdict: str | None  # What there is to say in their place, or beside them.
    processes: list[tuple[int, Facts]]  # Those that were looked at, the leader first.
    onsets: list[int | None]  # For each finding, the index of the step that it has the number of.
    opportunities: list[Finding]

    @property
    def leader(self) -> Facts:
        """The process that stands for the run: that of the first finding, or the busiest."""
        return self.processes[0][1]


def _choose(snapshot: Snapshot) -> list[int]:
    principals, processes = snapshot.principals or [0], snapshot.processes
    chosen = spread(principals, _MOST_PROCESSES)
    if len(chosen) < len(principals):
        late = straggler.judgement_of(snapshot).late[:1]
        chosen += [i for i in principals if processes[i].rank in late]
        chosen += [max(principals, key=lambda i: snapshot.pulse_of(i).idle_ns)]
    # A script may run other programs before or after the one that steps.
    first_ns = min(processes[i].first_ns for i in principals)
    last_ns = max(processes[i].last_ns for i in principals)
    others = [
        i
        for i, each in enumerate(processes)
        if each.role == "main" and (each.last_ns < first_ns or each.first_ns > last_ns)
    ]
    return list(dict.fromkeys(chosen + spread(others, _MOST_PROCESSES)))


def _of_the_job(snapshot: Snapshot, examined: Sequence[Facts]) -> Iterator[tuple[Facts, Claim]]:
    stuck = standstill.of(snapshot) if snapshot.rank_processes else None
    if stuck and standstill.is_hang(snapshot, stuck):
        claim = standstill.describe(snapshot, stuck)
        index = snapshot.rank_processes.get(-1 if claim.rank is None else claim.rank)
        shares = {part: ns for facts in examined for part, ns in hang.open_time(facts).items()}
        facts = examined[0] if index is None else facts_of(snapshot, index)
        yield facts, claim._replace(shares=shares)
    elif stuck and stuck.absent:  # They wait for a rank that has its reasons.
        for facts in examined:
            if facts.pulse.phase == Phase.COMMUNICATION:
                yield facts, Claim(None, shares=hang.open_time(facts))
    if late := straggler.judgement_of(snapshot).claim:
        yield facts_of(snapshot, snapshot.paces.ranks[0].process), late


def _claims(snapshot: Snapshot, examined: Sequence[Facts]) -> Iterator[tuple[Facts, Claim]]:
    has_ranks = len({snapshot.processes[i].rank for i in snapshot.principals}) > 1

    def of_one(facts: Facts, claim: Claim) -> tuple[Facts, Claim]:
        prefix = f"Rank {facts.rank}: " if has_ranks and facts.rank is not None else ""
        return facts, claim._replace(rank=facts.rank, sentence=prefix + claim.sentence)

    yield from _of_the_job(snapshot, examined)
    yield from (of_one(facts_of(snapshot, i), each) for i, each in out_of_memory.of(snapshot))
    claims = [
        of_one(facts, claim) for facts in examined for rule in RULES for claim in rule.find(facts)
    ]
    claims += [(examined[0], each) for each in communication.find(snapshot, examined[0])]
    yield from sorted(claims, key=lambda each: each[1].is_a_trade)


def _weight(finding: Finding, facts: Facts) -> float:
    """Memory has no cost in time, but running out costs the job, and growth risks that."""
    share = {"out_of_memory": math.inf, **dict.fromkeys(_OF_MEMORY, 0.2)}.get(finding.kind, 0)
    return max(finding.cost_ns or 0, share * max(facts.life_ns, 1))


def _diagnose(snapshot: Snapshot) -> Diagnosis:
    processes = [(index, facts_of(snapshot, index)) for index in _choose(snapshot)]
    examined = [facts for _, facts in processes]
    found = [(render(*each), *each) for each in resolve(_claims(snapshot, examined))]
    found.sort(key=lambda each: -_weight(*each[:2]))
    # Processes that run side by side lose the same time to the same cause.
    owners: dict[object, Facts] = {}
    found = [
        (finding, facts, claim)
        for finding, facts, claim in found
        if owners.setdefault((finding.kind, finding.phase, finding.location), facts) is facts
    ]
    opportunities = [finding for finding, _, claim in found if claim.is_a_trade]
    found = [each for each in found if not each[2].is_a_trade]
    findings = [finding for finding, _, _ in found]

    def standing(entry: tuple[int, Facts]) -> tuple[bool, bool, int]:
        _, facts = entry
        is_named = bool(findings) and facts.rank is not None and facts.rank == findings[0].rank
        return not facts.steps.windows, not is_named, facts.rank or -facts.outside.busy_ns

    said = verdict.of(snapshot, examined, bool(findings or opportunities))
    onsets = [claim.step for _, _, claim in found]
    return Diagnosis(findings, said, sorted(processes, key=standing), onsets, opportunities)


def diagnose(snapshot: Snapshot) -> Diagnosis:
    return snapshot.remembered("diagnosis", lambda: _diagnose(snapshot))
