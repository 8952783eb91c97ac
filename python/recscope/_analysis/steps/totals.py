"""Totals, means and quantiles over groups of steps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from recscope._reading.phases import Phase
from recscope._reading.steps import Group, StoredWindow

_Item = TypeVar("_Item")

MS = 1_000_000
SECOND = 1000 * MS

# The phases whose time should be the same from step to step. Of the rest, saving, compiling and
# garbage collection have rules of their own, and communication is mostly another rank's fault.
WORK = (Phase.DATA, Phase.FORWARD, Phase.BACKWARD, Phase.OPTIMIZER, Phase.OTHER)
# The phases that count as the job's own overhead before and after the steps. The others are the
# model's computing, its evaluation, or a wait for other ranks.
OWN_WORK = (Phase.OTHER, Phase.CHECKPOINT, Phase.DATA, Phase.GC)
PASSES = (Phase.FORWARD, Phase.BACKWARD, Phase.OPTIMIZER)
FORWARD_AND_BACKWARD = (Phase.FORWARD, Phase.BACKWARD)


def time_in(groups: Iterable[Group], phases: Iterable[int] = tuple(Phase)) -> float:
    return sum(group.phases[phase] for group in groups for phase in phases)


def idle_in(groups: Iterable[Group], phases: Iterable[int] = tuple(Phase)) -> float:
    """Return for how long the device is known to have idled."""
    return sum(g.idle_phases[phase] for g in groups if g.idle_phases for phase in phases)


def steps_in(groups: Iterable[Group]) -> int:
    return sum(group.steps for group in groups)


def total_of(groups: Iterable[Group], series: str) -> int:
    return sum(group.series.get(series, 0) for group in groups)


def mean_of(groups: Sequence[Group], phases: Iterable[int] = WORK) -> float:
    return time_in(groups, phases) / max(steps_in(groups), 1)


def groups_of(windows: Iterable[StoredWindow]) -> list[Group]:
    return [group for window in windows for group in window.groups]


def quantile(groups: Iterable[Group], total: Callable[[Group], float], share: float = 0.5) -> float:
    """Return a quantile over steps. `total` gives a group's figure, which its steps share
    equally."""
    values = sorted((total(group) / group.steps, group.steps) for group in groups)
    left = share * sum(steps for _, steps in values)
    for value, steps in values:
        left -= steps
        if left <= 0:
            return value
    return 0


def scaled(groups: Sequence[Group], steps: float) -> list[tuple[Group, float]]:
    """Return the groups with weights that make them add up to that many `steps`."""
    weight = steps / max(steps_in(groups), 1)
    return [(group, weight) for group in groups]


def split_evenly(items: Sequence[_Item], most: int) -> list[Sequence[_Item]]:
    """Split `items` into at most `most` consecutive parts of about equal length."""
    count = min(len(items), most)
    return [items[i * len(items) // count : (i + 1) * len(items) // count] for i in range(count)]


def share_by_group(groups: Sequence[Group], series: str) -> Iterator[tuple[Group, float]]:
    """Yield each group, the last first, with the share of its time that a series of durations
    takes.

    The heartbeat measures such a series, and adds it to the step that is open then. What does not
    fit into that step therefore belongs to the steps before it.
    """
    owed_ns = 0.0
    for group in reversed(groups):
        owed_ns += total_of([group], series)
        share = min(owed_ns / max(sum(group.phases), 1), 1)
        owed_ns -= share * sum(group.phases)
        yield group, share
