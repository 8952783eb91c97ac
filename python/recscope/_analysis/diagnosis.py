"""Applies every rule to the processes of a run, and makes findings of the accepted claims."""

import math
from typing import NamedTuple

from recscope._analysis.claims import render, resolve
from recscope._analysis.facts import Facts
from recscope._analysis.processes import facts_of, sample_evenly
from recscope._analysis.rules import RULES, straggler
from recscope._analysis.verdict import verdict_of
from recscope._reading.rows import Finding
from recscope._reading.snapshot import Snapshot

_OF_MEMORY = ("kept_graphs", "memory_growth", "worker_memory")
# Ranks mostly do the same, and reading the history of thousands would take seconds.
_MOST_PROCESSES = 8


class Diagnosis(NamedTuple):
    findings: list[Finding]
    verdict: str | None  # A sentence in place of findings, or about their limits.
    processes: list[tuple[int, Facts]]  # Those examined, by index, the leader first.
    onsets: list[int | None]  # For each finding, the index of its first step.
    opportunities: list[Finding]

    @property
    def leader(self) -> Facts:
        """The process that stands for the run: that of the first finding, or the busiest."""
        return self.processes[0][1]


def _processes_to_examine(snapshot: Snapshot) -> list[int]:
    """Return a sample of the processes that step. It includes the straggler and the process that
    has been stuck for longest."""
    principals, processes = snapshot.principals or [0], snapshot.processes
    chosen = sample_evenly(principals, _MOST_PROCESSES)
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
    return list(dict.fromkeys(chosen + sample_evenly(others, _MOST_PROCESSES)))


def _severity(finding: Finding, facts: Facts) -> float:
    """Return the key that orders findings. A finding about memory has no cost in time, so running
    out counts as the worst of all, and growth as a fifth of the process's life."""
    share = {"out_of_memory": math.inf, **dict.fromkeys(_OF_MEMORY, 0.2)}.get(finding.kind, 0)
    return max(finding.cost_ns or 0, share * max(facts.life_ns, 1))


def _diagnose(snapshot: Snapshot) -> Diagnosis:
    processes = [(index, facts_of(snapshot, index)) for index in _processes_to_examine(snapshot)]
    examined = [facts for _, facts in processes]
    claims = [each for rule in RULES for each in rule.find(snapshot, examined)]
    claims.sort(key=lambda each: each[1].is_opportunity)
    found = [(render(facts, claim), facts, claim) for facts, claim in resolve(claims)]
    found.sort(key=lambda each: -_severity(*each[:2]))
    # Ranks lose the same time to the same cause, so only the worst one's finding is kept.
    owners: dict[object, Facts] = {}
    found = [
        (finding, facts, claim)
        for finding, facts, claim in found
        if owners.setdefault((finding.kind, finding.phase, finding.location), facts) is facts
    ]
    opportunities = [finding for finding, _, claim in found if claim.is_opportunity]
    found = [each for each in found if not each[2].is_opportunity]
    findings = [finding for finding, _, _ in found]

    def leader_first(entry: tuple[int, Facts]) -> tuple[bool, bool, int]:
        _, facts = entry
        is_named = bool(findings) and facts.rank is not None and facts.rank == findings[0].rank
        return not facts.steps.windows, not is_named, facts.rank or -facts.outside.busy_ns

    said = verdict_of(snapshot, examined, bool(findings or opportunities))
    onsets = [claim.step for _, _, claim in found]
    return Diagnosis(findings, said, sorted(processes, key=leader_first), onsets, opportunities)


def diagnose(snapshot: Snapshot) -> Diagnosis:
    return snapshot.remembered("diagnosis", lambda: _diagnose(snapshot))
