"""A run's statistics as a tree in plain text."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recscope._run import PathStats

_TIMES = {
    "total": "total_ns",
    "self": "self_ns",
    "p50": "p50_ns",
    "p99": "p99_ns",
    "max": "max_ns",
    "backward": "backward_ns",
}
_UNITS = [(3600 * 10**9, "h"), (10**9, "s"), (10**6, "ms"), (10**3, "us")]


def format_duration(ns: int | None) -> str:
    if ns is None:
        return "-"
    for size, unit in _UNITS:
        if ns >= size:
            return f"{ns / size:.{2 if ns < 10 * size else 1}f} {unit}"
    return f"{ns} ns"


def escape(name: str) -> str:
    """Spell out what a terminal would act on."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in name)


def format_table(stats: Sequence["PathStats"], losses: Mapping[str, int]) -> str:
    lines = [["scope", "count", *_TIMES]]
    for row in stats:
        # A scope that has never ended has no total, which is not a total of 0.
        times = [
            getattr(row, f) if row.count or f == "backward_ns" else None for f in _TIMES.values()
        ]
        name = "  " * (len(row.path) - 1) + escape(row.path[-1])
        lines.append([name, f"{row.count:,}", *map(format_duration, times)])
    name_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    text = [
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)])
        for name, *cells in lines
    ]
    if losses:
        text += ["", *(f"{cause}: {number:,}" for cause, number in losses.items())]
    return "\n".join(text)
