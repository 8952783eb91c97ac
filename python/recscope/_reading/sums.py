"""Adds up the figures of several paths, as recording/read/columns.cpp does for those of one."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from recscope._reading.columns import COLUMNS, Column, Scope
from recscope._reading.snapshot import Kernel

# The low end, the high end and the count of each bucket, ascending.
Histogram = list[tuple[int, int, int]]


def add_histograms(histograms: Iterable[Histogram]) -> Histogram:
    counts: dict[tuple[int, int], int] = {}
    for histogram in histograms:
        for low, high, count in histogram:
            counts[low, high] = counts.get((low, high), 0) + count
    return [(low, high, count) for (low, high), count in sorted(counts.items())]


def add_kernels(kernels: Iterable[Kernel]) -> list[Kernel]:
    """Return one for each name and pass, longest first."""
    counts: Counter[tuple[str, bool]] = Counter()
    totals: Counter[tuple[str, bool]] = Counter()
    for kernel in kernels:
        counts[kernel.name, kernel.is_backward] += kernel.count
        totals[kernel.name, kernel.is_backward] += kernel.total_ns
    return [
        Kernel(name, counts[name, is_backward], total_ns, is_backward)
        for (name, is_backward), total_ns in totals.most_common()
    ]


def add_figures(scopes: Sequence[Scope], histogram: Histogram) -> dict[Column, Any]:
    """`histogram` holds the calls of all the `scopes`."""
    figures = {column: _add(column, scopes) for column in COLUMNS}
    # A percentile is the middle of a bucket, which may lie beyond the fastest or the slowest call.
    least, most = (
        next(figures[c] for c in COLUMNS if c.sum == end and c.unit == "ns")
        for end in ("least", "most")
    )
    if 0 < sum(scope.count for scope in scopes) <= sum(count for _, _, count in histogram):
        for column in COLUMNS:
            if column.sum == "percentile":
                figures[column] = min(max(_percentile(histogram, column.percent), least), most)
    return figures


def _add(column: Column, scopes: Sequence[Scope]) -> Any:
    figures = [scope[column] for scope in scopes if scope[column] is not None]
    if not figures or column.sum == "percentile":
        return None
    if column.sum == "agreed":
        return figures[0] if len(set(figures)) == 1 else None
    if column.sum in ("least", "most"):
        return min(figures) if column.sum == "least" else max(figures)
    return sum(figures)


def _percentile(histogram: Histogram, percent: int) -> int:
    """Return the smallest duration that `percent` of them do not exceed."""
    left = (sum(count for _, _, count in histogram) * percent + 99) // 100
    for low, high, count in histogram:
        if (left := left - count) <= 0:
            return (low + high) // 2
    raise AssertionError("the histogram is empty")
