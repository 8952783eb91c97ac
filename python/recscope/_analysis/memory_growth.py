"""Resident memory keeps growing."""

import itertools
from collections.abc import Iterator

from recscope._analysis.facts import Facts
from recscope._analysis.trend import fit
from recscope._reading.rows import Finding
from recscope._reading.words import format_bytes

_PARTS = 5
_LEAST_BYTES = 48 << 20


def find(facts: Facts) -> Iterator[Finding]:
    windows = [window for window in facts.windows if window.rss_bytes]
    size = len(windows) // _PARTS
    if size < 3:
        return
    # The least of each part of the run, since what is freed again is no leak.
    floors = [
        min(windows[start : start + size], key=lambda window: window.rss_bytes)
        for start in range(len(windows) - _PARTS * size, len(windows), size)
    ]
    gains = [after.rss_bytes - before.rss_bytes for before, after in itertools.pairwise(floors)]
    # A cache or an allocator's pool fills and then levels off, and a leak goes on to the end.
    late = gains[-2:]
    if sum(gains) < _LEAST_BYTES or min(late) < max(sum(gains) / 8, _LEAST_BYTES / 6):
        return
    trend = fit([each.first_step for each in windows], [each.rss_bytes for each in windows])
    first, last = windows[trend.first if trend.is_gradual else 0], windows[-1]
    rate = sum(late) / max(floors[-1].first_step - floors[-3].first_step, 1)
    yield Finding(
        "memory_growth",
        f"Resident memory has grown from {format_bytes(first.rss_bytes)} to "
        f"{format_bytes(last.rss_bytes)} since step {first.first_step:,}, by {format_bytes(rate)} "
        "a step.",
        "Look for a list or a cache that keeps something of each step, such as a tensor that "
        "needs .item() or .detach().",
        step=first.first_step,
    )
