"""The memory of one process, with names for the fields of recording/format/memory.h."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple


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


class Occasion(NamedTuple):
    """A peak, or an allocation that failed."""

    ns: int
    step: int | None
    live_bytes: int
    reserved_bytes: int
    asker: Holding  # Its size is what was asked for.
    holdings: Sequence[Holding]


class Floor(NamedTuple):
    """The least that each holder had from `first_step` until the next floor's."""

    first_step: int
    start_ns: int
    holdings: Sequence[Holding]


class Device(NamedTuple):
    name: str
    capacity_bytes: int = 0
    reserved_bytes: int = 0
    failures: int = 0
    start_ns: int = 0
    period_ns: int = 0
    levels: Sequence[tuple[int, int, int]] = ()  # The least, the most and the most reserved.
    holdings: Sequence[Holding] = ()  # At the end.
    peak: Occasion | None = None
    failure: Occasion | None = None  # The latest.
    floors: Sequence[Floor] = ()

    @property
    def is_host(self) -> bool:
        return self.name == "cpu"

    @property
    def peak_bytes(self) -> int:
        return self.peak.live_bytes if self.peak else 0


class Limit(NamedTuple):
    size: int = 0  # It is 0 where there is none.
    used_bytes: int = 0
    rise_bytes: int = 0  # Since the heartbeat before.

    @property
    def room(self) -> int:
        return max(self.size - self.used_bytes, 0)


class Pressure(NamedTuple):
    """What the latest heartbeat saw."""

    host: Limit = Limit()
    cgroup: Limit = Limit()
    address_space: Limit = Limit()
    is_current: bool = False  # The heartbeat was never told to end.
    rss_bytes: int = 0
    kills: int = 0
    tracks_tensors: bool = False
    failures: int = 0

    @property
    def limits(self) -> dict[str, Limit]:
        """Those that are known, by a noun for each."""
        every = {"cgroup": self.cgroup, "host": self.host, "address space": self.address_space}
        return {name: limit for name, limit in every.items() if limit.size}


def size_of(holdings: Sequence[Holding]) -> int:
    return sum(holding.size for holding in holdings)


def _holdings(rows: list[tuple[int, ...]]) -> list[Holding]:
    return list(map(Holding._make, rows))


def _occasion(row: tuple[Any, ...] | None) -> Occasion | None:
    if row is None:
        return None
    *figures, asker, holdings = row
    return Occasion._make([*figures, Holding._make(asker), _holdings(holdings)])


def device_of(row: tuple[Any, ...]) -> Device:
    *figures, holdings, peak, failure, floors = row
    floors = [Floor(step, ns, _holdings(rows)) for step, ns, rows in floors]
    return Device._make(
        [*figures, _holdings(holdings), _occasion(peak), _occasion(failure), floors]
    )


def pressure_of(row: tuple[Any, ...]) -> Pressure:
    return Pressure._make([*map(Limit._make, row[:3]), *row[3:]])
