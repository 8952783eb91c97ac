"""Some ranks keep the others waiting."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from recscope._analysis.claims import Claim, describe_cost
from recscope._analysis.facts import ClaimedTime, Facts
from recscope._analysis.processes import facts_of
from recscope._analysis.ranks.straggler_cause import Cause, causes_of, is_for_lack_of_a_cpu
from recscope._analysis.ranks.straggler_detection import (
    NoStraggler,
    Stragglers,
    judge,
    least_wait_share,
)
from recscope._analysis.rule import Rule
from recscope._analysis.steps.totals import WORK, quantile
from recscope._reading.formatting import capital, escape, format_duration, name_ranks
from recscope._reading.phases import Phase
from recscope._reading.ranks import Basis
from recscope._reading.snapshot import Snapshot
from recscope._reading.steps import Group, Numbering

_MOST_CAUSES = 3
_MOST_RANKS = 8
_LEAST_UNEVENNESS = 1.2
_ADVICE = "Look at what differs there: the data, code that other ranks skip, or the hardware."
_EVEN_OUT = "Give the ranks batches of equal size, as by sorting the samples by length or packing."
_IN_TURNS: dict[Phase | None, str] = {
    Phase.GC: "Collect on every rank at the same step: gc.disable(), and gc.collect() in the loop.",
    Phase.DATA: "Look for slow samples, and let the DataLoader fetch further ahead.",
    Phase.FORWARD: _EVEN_OUT,
    Phase.BACKWARD: _EVEN_OUT,
}

_UNDECIDED = "Cannot tell whether a rank is a straggler, because "
_WHY_NONE = {
    NoStraggler.EVEN: "No straggler: the ranks work for about equally long.",
    NoStraggler.OUT_OF_STEP: _UNDECIDED + "the ranks do not step at one pace.",
    NoStraggler.UNCOUPLED: _UNDECIDED + "no rank is seen to wait for those that work longer.",
}


class Judgement(NamedTuple):
    """A claim about the stragglers, or else a sentence that says why there is none."""

    claim: Claim | None = None
    late: tuple[int, ...] = ()
    sentence: str | None = None
    is_coupled: bool = False  # The ranks step together, and are no pipeline.


def _is_pipeline(snapshot: Snapshot) -> bool:
    """Whether the ranks are the stages of a pipeline, which send in every round. The ranks of a
    ring send too, but all equally often, and they also reduce together."""
    paces = snapshot.paces
    ranks = [snapshot.waiting_of(pace.process).groups for pace in paces.ranks]
    messages = [sum(each.messages for each in groups) for groups in ranks]
    of_all = sum(each.collectives for each in ranks[0] if each.size >= len(ranks))
    reduces_each_round = 2 * of_all >= max(len(paces.rounds), messages[0] / 50)
    is_ring = reduces_each_round and max(messages) <= 1.25 * min(messages)
    return min(messages) >= max(len(paces.rounds), 2) and not is_ring


def _name(snapshot: Snapshot, late: list[int]) -> tuple[str, str]:
    """Return who is late, with the verb, and what to try."""
    processes = [snapshot.processes[snapshot.rank_processes[rank]] for rank in late]
    host, verb = processes[0].host, "have" if len(late) > 1 else "has"
    of_host = {r for r, i in snapshot.rank_processes.items() if snapshot.processes[i].host == host}
    if len(late) > 1 and of_host == set(late):
        return (
            f"All ranks of {escape(host)} ({name_ranks(late)}) have",
            "Look at that host: its load, its storage and its devices' clocks. Or leave it out.",
        )
    if _is_pipeline(snapshot):
        return (
            f"The pipeline stage on {name_ranks(late)} has",
            "Move some of that stage's work to the others.",
        )
    return f"{capital(name_ranks(late))} {verb}", _ADVICE


def _ranks(snapshot: Snapshot, indices: list[int]) -> list[int]:
    return [snapshot.processes[snapshot.paces.ranks[i].process].rank or 0 for i in indices]


def numbering_of(snapshot: Snapshot) -> Numbering:
    """Return the numbers under which to show the rounds in which ranks are compared."""
    paces = snapshot.paces
    is_steps = paces.basis is Basis.STEPS
    return snapshot.numbering_of(paces.ranks[0].process) if is_steps else Numbering()


def _place(cause: Cause) -> str:
    phase = "" if cause.phase is None else f"in {cause.phase.shown}"
    return ", ".join(filter(None, [phase, cause.where.words]))


def _excess_over(late: Facts, peer: Facts) -> ClaimedTime:
    """Return the time of a late rank's steps beyond a typical rank's. The baseline is that rank's
    lower quartile, since it may be late itself in some steps."""
    claimed: dict[tuple[Group, Phase], float] = {}
    for phase in (*WORK, Phase.GC):
        usual_ns = quantile(peer.groups, lambda group: group.phases[phase], 0.25)  # noqa: B023
        claimed |= {(g, phase): g.phases[phase] - usual_ns * g.steps for g in late.groups}
    return claimed


def _unevenness(stragglers: Stragglers, peer: Facts, late: list[Facts]) -> float:
    """Return the late rank's input as a multiple of a typical rank's, in the recent steps."""
    ranks = dict.fromkeys([peer, *late])
    sizes = [dict(each.steps.facts.inputs()) for each in ranks]
    steps = [[each[index] for each in sizes] for index in set(sizes[0]).intersection(*sizes)]
    if stragglers.is_in_turns:
        pairs = [(max(each), statistics.median_low(each)) for each in steps]
    else:
        pairs = [(max(each[1:], default=0), each[0]) for each in steps]
    return sum(larger for larger, _ in pairs) / max(sum(usual for _, usual in pairs), 1)


def _describe(
    snapshot: Snapshot, stragglers: Stragglers, causes: list[tuple[Cause, list[int]]]
) -> Judgement:
    paces, ns, cause = snapshot.paces, stragglers.cost_ns, causes[0][0]
    late = _ranks(snapshot, stragglers.late)
    rounds, savings = paces.rounds[stragglers.onset :], stragglers.savings[stragglers.onset :]
    step = None
    if paces.basis is Basis.STEPS:
        step = rounds[0].first if stragglers.onset else 0
    unit = {Basis.STEPS: "step", Basis.COLLECTIVES: "collective"}.get(paces.basis)
    first = f"{unit} {numbering_of(snapshot)(rounds[0].first):,}"
    when = f" since {first}" if stragglers.onset else ""
    amount = f"{format_duration(ns / sum(each.count for each in rounds))} a {unit}" if unit else ""
    if stragglers.is_in_turns:
        who, verb = "The ranks have", "taken turns at being late"
        advice = _IN_TURNS.get(cause.phase, "Have all ranks do that at the same step.")
    else:
        (who, advice), verb = _name(snapshot, late), "been late"
        largest = itertools.accumulate(sorted(savings, reverse=True))
        most_ns = 0.8 * sum(savings)
        times = 1 + sum(so_far < most_ns for so_far in largest)
        if unit and rounds[0].count == 1 and (times == 1 or 4 * times <= len(rounds)):
            when = f" once, at {first}" if times == 1 else f" now and then since {first}"
            amount = ""
    details = (", " if cause.phase is None else " ").join(filter(None, [amount, _place(cause)]))
    if len(causes) > 1:
        parts = (f"{name_ranks(_ranks(snapshot, same))} {_place(c)}".strip() for c, same in causes)
        details = "; ".join(filter(None, [amount, *itertools.islice(parts, _MOST_CAUSES)]))
    peer, *examined = (
        facts_of(snapshot, paces.ranks[i].process)
        for i in (stragglers.peer, *stragglers.late[:_MOST_RANKS])
    )
    uneven = ""
    is_in_model = cause.phase in (Phase.FORWARD, Phase.BACKWARD)
    if is_in_model and (factor := _unevenness(stragglers, peer, examined)) >= _LEAST_UNEVENNESS:
        uneven = f" The late rank's batch has {factor:.1f} times as much input as the others'."
        advice = _EVEN_OUT
    # Spreading the extra work over the ranks, or doing it on all at once, does not remove it. So
    # the cost leaves out what each rank would still do.
    if is_in_model and (uneven or stragglers.is_in_turns):
        ns *= 1 - (1 if stragglers.is_in_turns else len(late)) / len(paces.ranks)
    elif stragglers.is_in_turns and cause.phase is not Phase.DATA:
        ns *= 1 - 1 / max(len(late), 2)
    details = f": {details}" if details else ""
    claim = Claim(
        "straggler",
        f"{who} {verb}{when}{details}. That cost {describe_cost(peer, ns)}.{uneven}",
        advice,
        {part: each for facts in examined for part, each in _excess_over(facts, peer).items()},
        cause.phase,
        cause.where,
        step,
        cost_ns=round(ns),
        rank=None if stragglers.is_in_turns else late[0],
        is_advice_a_guess=advice == _ADVICE,
    )
    return Judgement(claim, tuple(late))


def _judge(snapshot: Snapshot) -> Judgement:
    if len(snapshot.rank_processes) < 2:
        return Judgement()
    if len(snapshot.paces.ranks) < 2 or not snapshot.paces.wall_ns:
        if any(name.startswith("nccl:") for name in snapshot.names):
            why = "NCCL waits on the GPU, and no step was timed there."
        elif snapshot.reader.collective_times():
            why = "this recording does not say when the ranks waited."
        else:
            why = "no collective was recorded."
        return Judgement(sentence=_UNDECIDED + why)
    verdict = judge(snapshot.paces)
    if isinstance(verdict, Stragglers):
        if verdict.is_in_turns and is_for_lack_of_a_cpu(snapshot, verdict):
            return Judgement(sentence="No straggler: the ranks take turns at waiting for a CPU.")
        found = _describe(snapshot, verdict, causes_of(snapshot, verdict))
        return found._replace(is_coupled=not _is_pipeline(snapshot))
    if verdict is not NoStraggler.SLOW_COMMUNICATION:
        is_coupled = verdict is NoStraggler.EVEN and not _is_pipeline(snapshot)
        return Judgement(sentence=_WHY_NONE[verdict], is_coupled=is_coupled)
    share = f"{least_wait_share(snapshot.paces):.0%}"
    if _is_pipeline(snapshot):
        return Judgement(
            sentence=f"No straggler: the stages are about equal, and each waits for {share} of "
            "the time or more. More micro-batches would fill the pipeline."
        )
    return Judgement(
        sentence=f"No straggler: even the last rank to arrive spends {share} of the time in "
        "communication.",
        is_coupled=True,
    )


def judgement_of(snapshot: Snapshot) -> Judgement:
    return snapshot.remembered("straggler", lambda: _judge(snapshot))


def rank_of(snapshot: Snapshot) -> int | None:
    """Return the one rank that the others wait for most."""
    claim = judgement_of(snapshot).claim
    return None if claim is None else claim.rank


def find(snapshot: Snapshot, examined: Sequence[Facts]) -> Iterator[tuple[Facts, Claim]]:
    if claim := judgement_of(snapshot).claim:
        yield facts_of(snapshot, snapshot.paces.ranks[0].process), claim


RULE = Rule(find, findings=["straggler"])
