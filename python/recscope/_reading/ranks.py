"""The collectives of ranks, and how their times compare. See recording/analysis/paces.h."""

import enum
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from recscope import _reader


class Membership(NamedTuple):
    """What one rank has launched in one process group."""

    group: int
    size: int
    collectives: int
    messages: int
    latest_ns: int
    is_latest_a_message: bool
    latest_collective: str


class Waiting(NamedTuple):
    """A rank's latest wait in communication, and its process groups. An unknown time is 0."""

    since_ns: int
    until_ns: int
    has_failed: bool
    groups: list[Membership]


class OwnScope(NamedTuple):
    """A scope's figures in one process. Its backward time leaves out its children's."""

    node: int
    count: int  # type: ignore[assignment]
    total_ns: int
    self_ns: int
    backward_ns: int


class Basis(enum.IntEnum):
    """What a round is. Ranks are compared round by round."""

    NONE = 0
    STEPS = 1
    COLLECTIVES = 2
    WHOLE = 3


class Round(NamedTuple):
    """One step or collective, or a window of older steps."""

    first: int
    count: int  # type: ignore[assignment]
    wall_ns: float
    least_wait_ns: float


class RankTotals(NamedTuple):
    """One rank's sums over the rounds."""

    process: int
    count: int  # type: ignore[assignment]
    wall_ns: float
    wait_ns: float
    excess_ns: float
    largest_excess_ns: float
    phases: Sequence[int]


class RankComparison:
    def __init__(self, native: _reader.RankComparison) -> None:
        self.native = native
        self.basis = Basis(native.basis())
        self.rounds = native.rounds()
        self.ranks = native.ranks()
        # Ranks launch at different moments, so the rounds' medians can add up to less than
        # a typical rank took.
        walls = [each.wall_ns for each in self.ranks] or [0]
        self.wall_ns = max(sum(each.wall_ns for each in self.rounds), statistics.median_low(walls))
