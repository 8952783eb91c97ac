"""What rules share to judge the time before the first step and after the last."""

from collections.abc import Iterator, Sequence

from recscope._analysis.facts import ClaimedTime, Facts
from recscope._analysis.steps.totals import OWN_WORK, SECOND
from recscope._reading.phases import Phase
from recscope._reading.steps import Group, SampledLine


def least_outside_ns(facts: Facts) -> float:
    """Return how much of the time before or after the steps is worth a finding."""
    return max(0.95 * SECOND, facts.life_ns / 10)


def stages_with_thresholds(
    facts: Facts, share: float, least_ns: float
) -> Iterator[tuple[list[Group], float]]:
    """Yield the groups of the steps, of the startup and of the time after the last step, each with
    the least cost that is worth a finding there. For the steps, that is `share` of their time, and
    at least `least_ns`."""
    between = facts.outside.between
    yield [*facts.groups, between], max(least_ns, share * (facts.total_ns + sum(between.phases)))
    yield [facts.outside.startup], least_outside_ns(facts)
    yield [facts.outside.tail], least_outside_ns(facts)


def own_work(lines: Sequence[SampledLine]) -> list[SampledLine]:
    return [line for line in lines if line.phase in OWN_WORK]


def main_phase(claimed: ClaimedTime) -> Phase | None:
    """Return the phase with the most time, or None for "other", which would tell the user
    nothing."""
    phase = max(OWN_WORK, key=lambda phase: sum(ns for (_, p), ns in claimed.items() if p is phase))
    return None if phase is Phase.OTHER else phase


def overlaps_other_steps(facts: Facts, start_ns: int, end_ns: int) -> bool:
    """Whether another process ran the job's steps for most of that time, so that the time delayed
    nothing. Other ranks of the job do not count, since their steps would wait for this one."""
    return any(
        2 * (min(end_ns, last_ns) - max(start_ns, first_ns)) > end_ns - start_ns
        for first_ns, last_ns, is_rank in facts.peers.spans
        if not is_rank or facts.rank is None
    )
