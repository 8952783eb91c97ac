"""The memory of one process, as recording/format/memory.h describes it."""

import enum
from collections.abc import Sequence
from typing import NamedTuple


class Use(enum.IntEnum):
    OTHER = 0
    PARAMETERS = 1
    GRADIENTS = 2
    OPTIMIZER_STATE = 3

    @property
    def shown(self) -> str:
        return self.name.lower().replace("_", " ")


class Holding(NamedTuple):
    """The tensors that one line made in one scope and phase, for one use."""

    node: int
    frame: int
    phase: int
    use: int
    size: int


class MemoryOccasion(NamedTuple):
    """A peak, or an allocation that failed."""

    ns: int
    step: int | None
    live_bytes: int
    reserved_bytes: int
    asker: Holding  # The allocation that caused it. Its size is what was asked for.
    holdings: Sequence[Holding]


class Floor(NamedTuple):
    """The smallest size that each holding had from `first_step` until the next Floor begins."""

    first_step: int
    start_ns: int
    holdings: Sequence[Holding]


class Level(NamedTuple):
    """The range of a device's live bytes during one period, and the most that was reserved."""

    least_bytes: int
    most_bytes: int
    reserved_bytes: int


class Device(NamedTuple):
    name: str
    capacity_bytes: int = 0
    reserved_bytes: int = 0
    failures: int = 0
    start_ns: int = 0
    period_ns: int = 0
    levels: Sequence[Level] = ()  # One for each period, from `start_ns` on.
    holdings: Sequence[Holding] = ()  # What was live at the end.
    peak: MemoryOccasion | None = None
    failure: MemoryOccasion | None = None  # The latest allocation that failed.
    floors: Sequence[Floor] = ()

    @property
    def is_host(self) -> bool:
        return self.name == "cpu"

    @property
    def peak_bytes(self) -> int:
        return self.peak.live_bytes if self.peak else 0


class Limit(NamedTuple):
    size: int = 0  # It is 0 where there is no limit.
    used_bytes: int = 0
    rise_bytes: int = 0  # How much the use has grown since the heartbeat before.

    @property
    def room(self) -> int:
        return max(self.size - self.used_bytes, 0)


class Pressure(NamedTuple):
    """How near a process was to its limits on memory at its latest heartbeat."""

    host: Limit = Limit()
    cgroup: Limit = Limit()
    address_space: Limit = Limit()
    is_current: bool = False  # The process still runs, or died without stopping its recording.
    rss_bytes: int = 0
    kills: int = 0  # How many processes of its cgroup were killed for lack of memory.
    tracks_tensors: bool = False
    failures: int = 0

    @property
    def limits(self) -> dict[str, Limit]:
        """The limits that are known, by the name that a sentence gives each."""
        every = {"cgroup": self.cgroup, "host": self.host, "address space": self.address_space}
        return {name: limit for name, limit in every.items() if limit.size}


def size_of(holdings: Sequence[Holding]) -> int:
    return sum(holding.size for holding in holdings)
