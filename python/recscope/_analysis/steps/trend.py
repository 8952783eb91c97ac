"""Finds where a sequence of values begins to grow."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Trend(NamedTuple):
    first: int  # The index of the first value that has grown.
    is_gradual: bool
    base: float
    error: float


def fit(steps: Sequence[float], values: Sequence[float]) -> Trend:
    """Return the best fit by least squares among two shapes: a level that jumps, and a level that
    begins to climb in a straight line. Each is tried at every index."""
    count, mean = len(values), statistics.fmean(values)
    spread = sum((value - mean) ** 2 for value in values)
    best = Trend(0, False, mean, spread)
    n = sx = sxx = sy = sxy = 0.0  # Running sums over the values from `first` on.
    for first in reversed(range(count)):
        x, y = steps[first], values[first] - mean
        n, sx, sxx, sy, sxy = n + 1, sx + x, sxx + x * x, sy + y, sxy + x * y
        # For each shape: the sum of its regressor, of its squares, and of its products with y.
        jump = (False, n, n, sy)
        climb = (True, sx - n * x, sxx - 2 * x * sx + n * x * x, sxy - x * sy)
        for is_gradual, total, squares, product in (jump, climb):
            variance = squares - total * total / count
            if product > 0 and variance > 1e-9 and n >= count / 10:
                error = spread - product * product / variance
                if error < best.error:
                    best = Trend(
                        first, is_gradual, mean - product / variance * total / count, error
                    )
    return best


def onset_of(surpluses: Iterable[float]) -> int:
    """Return the index from which some amounts have been large. Each surplus is an amount less half
    of their average, so the running sum falls until the onset and rises after it."""
    balances = list(itertools.accumulate(surpluses, initial=0.0))[:-1]
    return balances.index(min(balances)) if balances else 0
