"""Decides which ranks the others wait for.

Ranks are compared in rounds, which are steps or the stretches between collectives. A rank's excess
is how much longer it works in them than the others do.
"""

import enum
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from recscope._analysis.steps.totals import MS
from recscope._analysis.steps.trend import onset_of
from recscope._reading.ranks import RankComparison, RankTotals

_LEAST_COST_NS = 250 * MS
_LEAST_SHARE = 0.05
_LEAST_SHARE_SINCE_ONSET = 0.1
# Noise alone makes some rank last in every round, so taking turns must cost more to count.
_LEAST_SHARE_IN_TURNS = 0.2
# A late rank's excess must be this many times that of any rank that is not late.
_LEAST_GAP = 2.5
_LEAST_ONSET = 4
_SHARE_OF_SLOW_COMMUNICATION = 0.3


class Stragglers(NamedTuple):
    """The ranks that are late. With `is_in_turns`, every rank is late in some rounds."""

    late: list[int]  # Indices into RankComparison.ranks, the latest first.
    peer: int  # A typical rank.
    is_in_turns: bool
    savings: Sequence[float]  # By round, the time that the job would save if they were not late.
    onset: int  # The index of the round from which they have been late.
    cost_ns: float


class NoStraggler(enum.Enum):
    """Why no rank is reported as late."""

    EVEN = enum.auto()
    SLOW_COMMUNICATION = enum.auto()
    OUT_OF_STEP = enum.auto()
    UNCOUPLED = enum.auto()


def _standing_out(paces: RankComparison, excess: Callable[[RankTotals], float]) -> list[int]:
    """Return the fewest ranks, and at most half, whose excess is far above that of the rest."""
    order = sorted(range(len(paces.ranks)), key=lambda i: -excess(paces.ranks[i]))
    values = [excess(paces.ranks[i]) for i in order]
    for count in range(1, len(order) // 2 + 1):
        if values[count - 1] <= values[0] / 5:
            break
        if values[count - 1] >= _LEAST_GAP * values[count]:
            return order[:count]
    return []


def _onset(paces: RankComparison, savings: Sequence[float]) -> int:
    """Return the index of the round from which the savings have been large."""
    half = sum(savings) / sum(each.count for each in paces.rounds) / 2
    onset = onset_of(ns - half * x.count for ns, x in zip(savings, paces.rounds, strict=True))
    # An onset in the first few rounds may only be a gap between two late rounds.
    return onset if sum(each.count for each in paces.rounds[:onset]) >= _LEAST_ONSET else 0


def _judge_candidates(
    paces: RankComparison, late: list[int], is_in_turns: bool
) -> Stragglers | NoStraggler:
    """Decide whether the `late` ranks cost enough, and whether the others really wait for them."""
    savings = paces.native.saving(late)
    onset, least_ns = _onset(paces, savings), max(_LEAST_COST_NS, _LEAST_SHARE * paces.wall_ns)
    share = _LEAST_SHARE_IN_TURNS if is_in_turns else _LEAST_SHARE_SINCE_ONSET
    ns = sum(savings[onset:])
    if ns < max(least_ns, share * sum(each.wall_ns for each in paces.rounds[onset:])):
        return NoStraggler.EVEN
    others = sorted(set(range(len(paces.ranks))) - set(late)) or late[1:]
    waits = [paces.ranks[i].wait_ns for i in others]
    # When ranks take turns, each one's waits are only a part of the whole.
    waited_ns = sum(waits) + paces.ranks[late[0]].wait_ns if is_in_turns else max(waits)
    if 2 * waited_ns < ns:
        return NoStraggler.UNCOUPLED
    peer = statistics.median_low((paces.ranks[i].excess_ns, i) for i in others)[1]
    return Stragglers(late, peer, is_in_turns, savings, onset, min(ns, waited_ns, paces.wall_ns))


def judge(paces: RankComparison) -> Stragglers | NoStraggler:
    """Find the stragglers among two or more ranks."""
    lengths = [each.wall_ns / each.count for each in paces.ranks]
    if max(lengths) > 1.5 * min(lengths):
        return NoStraggler.OUT_OF_STEP
    # A rank that is often late comes before one that was very late once.
    steady = _standing_out(paces, lambda each: each.excess_ns - each.largest_excess_ns)
    everyone = sorted(range(len(paces.ranks)), key=lambda i: -paces.ranks[i].excess_ns)
    verdict: Stragglers | NoStraggler = NoStraggler.EVEN
    for late in (steady, _standing_out(paces, lambda each: each.excess_ns), everyone):
        # The last candidate is that all ranks take turns, which one round cannot show.
        if late and verdict is NoStraggler.EVEN and (late is not everyone or len(paces.rounds) > 1):
            verdict = _judge_candidates(paces, late, is_in_turns=late is everyone)
    if verdict is NoStraggler.EVEN and least_wait_share(paces) >= _SHARE_OF_SLOW_COMMUNICATION:
        return NoStraggler.SLOW_COMMUNICATION
    return verdict


def least_wait_share(paces: RankComparison) -> float:
    """Return the share of the time that even the last rank to arrive spends in communication."""
    return sum(each.least_wait_ns for each in paces.rounds) / max(paces.wall_ns, 1)
