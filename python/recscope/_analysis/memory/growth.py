"""Tells a size that keeps growing from one that levels off or is cleared now and then."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from recscope._analysis.steps.trend import fit
from recscope._reading.formatting import format_bytes, format_span
from recscope._reading.memory import Limit
from recscope._reading.steps import Numbering

PARTS = 5
_LEAST_STEPS_OF_A_LATE_LEAK = 16


class Point(NamedTuple):
    step: int
    ns: int
    size: int


class Growth(NamedTuple):
    first: Point
    last: Point
    bytes_a_step: float
    bytes_a_ns: float

    @property
    def gain(self) -> int:
        return self.last.size - self.first.size

    def describe(self, number: Numbering) -> str:
        return (
            f"grown from {format_bytes(self.first.size)} to {format_bytes(self.last.size)} "
            f"since step {number(self.first.step):,}, by {format_bytes(self.bytes_a_step)} a step"
        )

    def describe_time_left(self, limits: dict[str, Limit]) -> str:
        """Return a sentence on when the nearest of the limits will be reached."""
        if not limits:
            return ""
        name, limit = min(limits.items(), key=lambda named: named[1].room)
        if limit.room < self.bytes_a_step:
            return f" That has filled the {format_bytes(limit.size)} of {name}."
        left = format_span(limit.room / self.bytes_a_ns)
        return f" At that rate the {format_bytes(limit.size)} of {name} last another {left}."


def _gains(points: Sequence[Point]) -> list[int]:
    return [after.size - before.size for before, after in itertools.pairwise(points)]


def _at_the_rate(first: Point, last: Point, earlier: Point, latest: Point) -> Growth:
    """Return the growth from `first` to `last`, at the rate between `earlier` and `latest`."""
    gain = latest.size - earlier.size
    steps, ns = max(latest.step - earlier.step, 1), max(latest.ns - earlier.ns, 1)
    return Growth(first, last, gain / steps, gain / ns)


def was_cleared(points: Sequence[Point]) -> bool:
    """Whether the size once lost most of what it had gained, and has not grown far past that."""
    sizes = [point.size for point in points]
    highs, lows = itertools.accumulate(sizes, max), itertools.accumulate(sizes, min)
    fall, rise = max(
        (high - n, high - low) for n, high, low in zip(sizes, highs, lows, strict=True)
    )
    return 2 * fall > sizes[-1] - min(sizes) and 2 * fall > rise > 0


def has_levelled_off(points: Sequence[Point]) -> bool:
    """Whether the size has stood still for longer than it ever paused while it grew."""
    gains = _gains(points)
    least = max(gains) / 20
    pauses: list[int] = []  # For each gain, for how many periods the size stood still after it.
    for gain in gains:
        if gain > least:
            pauses.append(0)
        elif pauses:
            pauses[-1] += 1
    last = pauses.pop() if pauses else 0
    longest = max(pauses, default=0)
    return last > (longest + 1 if longest else 0)


def steady(points: Sequence[Point], least_bytes: float) -> Growth | None:
    """Find growth that has gone on for the last two fifths of the run, or longer."""
    # Take the minimum of each part of the run, since memory that is freed again is no leak.
    edges = [part * len(points) // PARTS for part in range(PARTS + 1)]
    floors = [
        min(points[start:end], key=lambda point: point.size)
        for start, end in itertools.pairwise(edges)
    ]
    gains = _gains(floors)
    # A cache or an allocator's pool fills and then levels off, and a leak goes on to the end.
    if sum(gains) < least_bytes or min(gains[-2:]) < max(sum(gains) / 8, least_bytes / 6):
        return None
    trend = fit([each.step for each in points], [each.size for each in points])
    first = points[trend.first if trend.is_gradual else 0]
    return _at_the_rate(first, points[-1], floors[-3], floors[-1])


def late(points: Sequence[Point], least_bytes: float) -> Growth | None:
    """Find growth that began late, and has gone on in every period since. That needs exact sizes,
    such as those of tensors."""
    rising = len(list(itertools.takewhile(lambda n: n > least_bytes / 8, _gains(points)[::-1])))
    first, last = points[-1 - rising], points[-1]
    is_enough = last.size - first.size >= least_bytes
    if rising < 2 or not is_enough or last.step - first.step < _LEAST_STEPS_OF_A_LATE_LEAK:
        return None
    return _at_the_rate(first, last, points[-2], last)
