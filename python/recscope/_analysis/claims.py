"""Claims, the resolver that gives each second to at most one of them, and their sentences."""

import enum
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from recscope._analysis.blame import Blame
from recscope._analysis.facts import ClaimedTime, Facts
from recscope._reading.formatting import count_of, escape, format_duration
from recscope._reading.phases import Phase
from recscope._reading.rows import Finding
from recscope._reading.steps import Group

# For each phase of a group: the index of each claim that has some of it, and how much.
_Taken = dict[tuple[Group, Phase], list[tuple[int, float]]]


class DeviceState(enum.Enum):
    """Whether a claim is to the time in which the device idles, or that in which it works.

    The two never overlap, so a slow line on the host and a slow kernel do not compete for a second.
    """

    ANY = enum.auto()
    IDLE = enum.auto()  # The host's work costs time only while the device idles.
    BUSY = enum.auto()

    def time_in(self, group: Group, phase: Phase) -> float:
        if self is DeviceState.ANY or group.idle_phases is None:
            return group.phases[phase]
        idle_ns = group.idle_phases[phase]
        return idle_ns if self is DeviceState.IDLE else group.phases[phase] - idle_ns


class Claim(NamedTuple):
    """A rule's explanation of some time, which becomes a finding if `resolve` accepts it.

    A claim with `least_ns` is accepted if it is given that much of the time that it has `claimed`,
    and that time is its cost. Its `sentence` is a template, with the fields of `_fields` and of its
    own `evidence`. A claim without `least_ns` has a finished sentence and its own `cost_ns`, and
    what it has `claimed` only keeps later claims off that time. A claim whose `kind` is None
    reserves time and is never reported.
    """

    kind: str | None
    sentence: str = ""
    advice: str = ""
    claimed: ClaimedTime = MappingProxyType({})
    phase: Phase | None = None
    where: Blame = Blame()
    step: int | None = None  # The index of the first affected step, and not a trainer's number.
    least_ns: float | None = None
    evidence: Mapping[str, str] = MappingProxyType({})
    cost_ns: int | None = None
    rank: int | None = None
    is_advice_a_guess: bool = False  # A later claim to the same time replaces the advice.
    is_opportunity: bool = False  # Following the advice is a trade-off, and mends no fault.
    # Its time includes the callees of its line, so it overlaps claims that blame other lines.
    covers_callees: bool = False
    device_state: DeviceState = DeviceState.ANY


def all_time_in(
    groups: Iterable[Group],
    phases: Iterable[Phase] = tuple(Phase),
    device_state: DeviceState = DeviceState.ANY,
) -> ClaimedTime:
    """Return all the time of those phases of the groups, for a rule to claim."""
    return {
        (g, phase): ns for g in groups for phase in phases if (ns := device_state.time_in(g, phase))
    }


def by_group(claimed: ClaimedTime) -> dict[Group, float]:
    sums: dict[Group, float] = defaultdict(float)
    for (group, _), ns in claimed.items():
        sums[group] += ns
    return sums


def _what_is_left(
    claim: Claim, earlier: Sequence[Claim], taken: _Taken
) -> tuple[ClaimedTime, dict[int, float]]:
    """Return the time that the earlier claims leave to this one, and what it loses to each of them,
    by their index."""
    given, lost = {}, defaultdict[int, float](float)
    for (group, phase), wanted_ns in claim.claimed.items():
        left = max(claim.device_state.time_in(group, phase), 1)
        ns = min(wanted_ns, left)
        for index, other_ns in taken.get((group, phase), ()):
            pair = claim, earlier[index]
            states = {each.device_state for each in pair}
            if group.idle_phases and states == {DeviceState.IDLE, DeviceState.BUSY}:
                continue
            lines = {None if each.covers_callees else each.where.location for each in pair}
            left -= other_ns
            if None in lines or len(lines) == 1 or left <= 0:
                lost[index] += min(other_ns, max(ns, 0))
                ns -= other_ns
        if min(ns, left) > 0:
            given[group, phase] = min(ns, left)
    return given, lost


def resolve(claims: Iterable[tuple[Facts, Claim]]) -> Iterator[tuple[Facts, Claim]]:
    """Give each second to the first claim that wants it. Yield the claims that are left with
    enough, each with the time that it was given.

    Two claims to one phase of the same steps are taken to mean the same seconds, unless they blame
    different lines. Even then, they get no more together than the phase has.
    """
    accepted: list[tuple[Facts, Claim]] = []
    taken: _Taken = defaultdict(list)
    for facts, claim in claims:
        given, lost = _what_is_left(claim, [each for _, each in accepted], taken)
        if claim.least_ns is None:
            is_accepted = bool(given) or not lost
        else:
            # A claim that loses two thirds of its time to earlier ones only repeats their cause.
            least_ns = max(claim.least_ns, sum(lost.values()) / 2)
            is_accepted = bool(given) and sum(given.values()) >= least_ns
        if is_accepted:
            for part, ns in given.items():
                taken[part].append((len(accepted), ns))
            accepted.append((facts, claim._replace(claimed=given)))
            continue
        for index, ns in lost.items():
            whose, rival = accepted[index]
            if rival.is_advice_a_guess and 2 * ns > (rival.cost_ns or 0):
                advised = rival._replace(advice=claim.advice, is_advice_a_guess=False)
                accepted[index] = whose, advised
    return (each for each in accepted if each[1].kind is not None)


def describe_cost(facts: Facts, ns: float) -> str:
    """Return a duration with its share of the process's life, as in "5.06 s (47%)"."""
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
    """Return the fields that the template of a claim's sentence may use."""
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
