"""Claims, the resolver that gives each second to at most one of them, and their sentences."""

import enum
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from recscope._analysis.blame import Blame
from recscope._analysis.facts import ClaimedTime, Facts
from recscope._reading.phases import Phase
from recscope._reading.rows import Finding
from recscope._reading.steps import Group
from recscope._reading.words import count_of, escape, format_duration


class DeviceState(enum.Enum):
    """To which part of a device's time a claim is."""

    ANY = enum.auto()
    IDLE = enum.auto()  # The host's work costs only then.
    BUSY = enum.auto()

    def time_in(self, group: Group, phase: Phase) -> float:
        if self is DeviceState.ANY or group.idle_phases is None:
            return group.phases[phase]
        idle_ns = group.idle_phases[phase]
        return idle_ns if self is DeviceState.IDLE else group.phases[phase] - idle_ns


class Claim(NamedTuple):
    """A rule's explanation of some time.

    One with `least_ns` stands if it is given that much of its shares, and costs what it is given.
    Its sentence is a template for `_fields`. Any other stands as it is, with `cost_ns`, and its
    shares only keep later claims off that time. One of no kind is no fault.
    """

    kind: str | None
    sentence: str = ""
    advice: str = ""
    claimed: ClaimedTime = MappingProxyType({})
    phase: Phase | None = None
    where: Blame = Blame()
    step: int | None = None  # An index.
    least_ns: float | None = None
    evidence: Mapping[str, str] = MappingProxyType({})
    cost_ns: int | None = None
    rank: int | None = None
    is_advice_a_guess: bool = False  # A claim to the same time may know better.
    is_opportunity: bool = False  # It is an opportunity, and no fault.
    covers_callees: bool = False  # Its time is that of every line under its own.
    device_state: DeviceState = DeviceState.ANY


def all_time_in(
    groups: Iterable[Group],
    phases: Iterable[Phase] = tuple(Phase),
    device_state: DeviceState = DeviceState.ANY,
) -> ClaimedTime:
    return {
        (g, phase): ns for g in groups for phase in phases if (ns := device_state.time_in(g, phase))
    }


def by_group(claimed: ClaimedTime) -> dict[Group, float]:
    sums: dict[Group, float] = defaultdict(float)
    for (group, _), ns in claimed.items():
        sums[group] += ns
    return sums


def resolve(claims: Iterable[tuple[Facts, Claim]]) -> Iterator[tuple[Facts, Claim]]:
    """Yield those that stand, with the shares that they are given. The first has the first pick.

    Two claims to one phase of the same steps are to the same seconds, unless they name different
    lines. Even then, they get no more than there is.
    """
    standing: list[tuple[Facts, Claim]] = []
    taken: dict[tuple[Group, Phase], list[tuple[int, float]]] = defaultdict(list)
    for facts, claim in claims:
        given, rivals = {}, defaultdict[int, float](float)
        for (group, phase), wanted_ns in claim.claimed.items():
            left = max(claim.device_state.time_in(group, phase), 1)
            ns = min(wanted_ns, left)
            for index, other_ns in taken.get((group, phase), ()):
                pair = claim, standing[index][1]
                if group.idle_phases and {each.device_state for each in pair} == {
                    DeviceState.IDLE,
                    DeviceState.BUSY,
                }:
                    continue
                lines = {None if each.covers_callees else each.where.location for each in pair}
                left -= other_ns
                if None in lines or len(lines) == 1 or left <= 0:
                    rivals[index] += min(other_ns, max(ns, 0))
                    ns -= other_ns
            if min(ns, left) > 0:
                given[group, phase] = min(ns, left)
        if claim.least_ns is None:
            stands = bool(given) or not rivals
        else:
            # Little is left of it if an earlier claim has the same cause.
            least_ns = max(claim.least_ns, sum(rivals.values()) / 2)
            stands = bool(given) and sum(given.values()) >= least_ns
        if stands:
            for part, ns in given.items():
                taken[part].append((len(standing), ns))
            standing.append((facts, claim._replace(claimed=given)))
            continue
        for index, ns in rivals.items():
            whose, rival = standing[index]
            if rival.is_advice_a_guess and 2 * ns > (rival.cost_ns or 0):
                standing[index] = (
                    whose,
                    rival._replace(advice=claim.advice, is_advice_a_guess=False),
                )
    return (each for each in standing if each[1].kind is not None)


def describe_cost(facts: Facts, ns: float) -> str:
    """Every share is one of the process's life."""
    return f"{format_duration(ns)} ({min(ns / facts.life_ns, 1):.0%})"


def _describe_stalls(facts: Facts, claim: Claim, cost: str) -> str:
    groups = [group for group in by_group(claim.claimed) if group.steps]
    if not groups or claim.phase is None:
        return ""
    count = sum(group.steps_with(claim.phase) for group in groups)
    slowest = max(groups, key=lambda group: group.slowest_ns)
    args = f" ({escape(slowest.slowest_args)})" if slowest.slowest_args else ""
    number, ns = facts.number(slowest.slowest_step), slowest.slowest_ns
    took = f"Step {number:,}{args} took {format_duration(ns)}"
    if count == 1:
        return f"{took}, which cost {cost}."
    first = facts.number(min(group.first_step for group in groups))
    return f"{count_of(count, 'step')} stalled from step {first:,} on, which cost {cost}. {took}."


def _fields(facts: Facts, claim: Claim, cost_ns: int) -> dict[str, str]:
    cost, step = describe_cost(facts, cost_ns), f"step {facts.number(claim.step or 0):,}"
    stages = {
        facts.outside.startup: " before the first step",
        facts.outside.tail: " after the last step",
    }
    groups, since = list(by_group(claim.claimed)), ""
    if claim.step:
        since = f" since {step}"
    elif len(groups) == 1:
        since = stages.get(groups[0], "")
    return {
        "cost": cost,
        "step": step,
        "since": since,
        "phase": "" if claim.phase is None else claim.phase.shown,
        "place": claim.where.words,
        "mostly": claim.where.clause,
        "stalls": _describe_stalls(facts, claim, cost),
        **claim.evidence,
    }


def render(facts: Facts, claim: Claim) -> Finding:
    text, cost_ns = claim.sentence, claim.cost_ns
    if claim.least_ns is not None:
        cost_ns = facts.cost(claim.claimed)
        text = text.format_map(_fields(facts, claim, cost_ns))
    return Finding(
        claim.kind or "",
        text,
        claim.advice,
        cost_ns,
        None if claim.phase is None else claim.phase.shown,
        claim.where.path,
        claim.where.location,
        claim.rank,
        None if claim.step is None else facts.number(claim.step),
    )
