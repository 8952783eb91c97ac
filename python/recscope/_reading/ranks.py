"""What the reader found of ranks and their collectives, with names for its fields."""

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
    """A rank's latest stretch in communication, and its groups. A time of 0 is none."""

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
    """See recording/analysis/paces.h, for the classes below too."""

    NONE = 0
    STEPS = 1
    COLLECTIVES = 2
    WHOLE = 3


class Round(NamedTuple):
    first: int
    count: int  # type: ignore[assignment]
    wall_ns: float
    least_wait_ns: float


class Pace(NamedTuple):
    process: int
    count: int  # type: ignore[assignment]
    wall_ns: float
    wait_ns: float
    excess_ns: float
    largest_excess_ns: float
    phases: Sequence[int]


class Paces:
    def __init__(self, native: _reader.Paces) -> None:
        self.native = native
        self.basis = Basis(native.basis())
        self.rounds = list(map(Round._make, native.rounds()))
        self.ranks = list(map(Pace._make, native.ranks()))
        # Ranks launch at different moments, so the medians of their rounds can add up to less.
        walls = [each.wall_ns for each in self.ranks] or [0]
        self.wall_ns = max(sum(each.wall_ns for each in self.rounds), statistics.median_low(walls))
