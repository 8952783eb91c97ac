"""Sorts steps into kinds that can be compared, and finds those that are slow for their kind."""

import bisect
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from recscope._analysis.steps.totals import WORK, mean_of, quantile, scaled, steps_in, total_of
from recscope._reading.phases import Phase
from recscope._reading.steps import Group

SLOW = 1.5  # A step is slow if it takes this many times as long as a usual one.
_NEAR_WINDOWS = 5
# The phases that take longer for a larger input.
_BY_INPUT = (Phase.DATA, Phase.FORWARD, Phase.BACKWARD)


def smoothed(values: Sequence[float], reach: int) -> list[float]:
    """A running median, which keeps a jump where it is and drops a stall."""
    return [
        statistics.median(values[max(i - reach, 0) : i + reach + 1]) for i in range(len(values))
    ]


def _calls(group: Group) -> int:
    return group.series["calls"]


class Excess(NamedTuple):
    """What a slow group takes beyond the usual steps near it."""

    group: Group
    usual: list[tuple[Group, float]]  # The baseline, weighted to as many steps as the group has.

    def of(self, phase: Phase) -> float:
        """Return the excess in one phase, less what a larger input explains."""
        usual_ns = sum(g.phases[phase] * weight for g, weight in self.usual)
        excess_ns = self.group.phases[phase] - usual_ns
        if phase in _BY_INPUT and excess_ns > 0 and (size := self._input_size) > SLOW:
            return max(self.group.phases[phase] - SLOW * size * usual_ns, 0)
        return excess_ns

    @property
    def _input_size(self) -> float:
        """The group's input as a multiple of the usual. For example, a prompt is larger than each
        token that follows it."""
        usual = sum(g.series["input_elements"] * weight for g, weight in self.usual)
        return self.group.series["input_elements"] / usual if usual else 1

    @property
    def weighted(self) -> list[tuple[Group, float]]:
        """The group less its baseline, as weights for `Steps.break_down`."""
        return [(self.group, 1.0), *((group, -weight) for group, weight in self.usual)]


class StepKind:
    """Steps that can be compared: the same event ends them, and they call the same models about
    equally often."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups
        self._calls = max(quantile(groups, _calls), 1)
        self.windows = [list(g) for _, g in itertools.groupby(groups, lambda g: g.place[0])]

    def size_of(self, group: Group) -> float:
        """Return how many usual steps a group amounts to, since more calls take longer."""
        return max(group.steps, _calls(group) / self._calls)

    def level_of(self, groups: Sequence[Group], phases: Iterable[int] = WORK) -> float:
        """Return the groups' mean time for a step of the usual size."""
        return mean_of(groups, phases) * steps_in(groups) / sum(map(self.size_of, groups))

    @cached_property
    def usual(self) -> list[list[Group]]:
        """By window, the groups that are not much slower than its median step."""

        def usual_in(groups: list[Group]) -> list[Group]:
            median = quantile(groups, lambda group: self.level_of([group]) * group.steps)
            return [group for group in groups if self.level_of([group]) <= SLOW * median * 1.001]

        return [groups if len(groups) == 1 else usual_in(groups) for groups in self.windows]

    @cached_property
    def excesses(self) -> list[Excess]:
        """The groups that are slow for their kind, each with the usual steps to compare it with."""
        levels = list(map(self.level_of, self.usual))
        baselines = list(_baselines(levels))
        steady = [i for i, level in enumerate(levels) if level <= 1.25 * baselines[i]]
        found = []
        for index, groups in enumerate(self.windows):
            # Compare with later steps, or the start of a lasting slowdown would look like a stall.
            start = max(min(bisect.bisect(steady, index), len(steady) - _NEAR_WINDOWS), 0)
            near = [group for i in steady[start : start + _NEAR_WINDOWS] for group in self.usual[i]]
            for group in groups:
                if near and self.level_of([group]) > SLOW * baselines[index]:
                    size = self.size_of(group) * steps_in(near) / sum(map(self.size_of, near))
                    found.append(Excess(group, scaled(near, size)))
        return found


def _baselines(levels: Sequence[float]) -> Iterator[float]:
    """Yield the usual step time at each window. A higher level becomes the usual one if it lasts to
    either end of the run, and for a tenth of the run or more. A level that rises and falls again is
    a stall, however long it is."""
    near, median, tenth = smoothed(levels, 7), statistics.median(levels), len(levels) // 10
    before = list(itertools.accumulate(near, min))
    after = list(itertools.accumulate(reversed(near), min))
    for i, level in enumerate(near):
        yield max(min(level, median), before[max(i, tenth)], after[max(len(near) - 1 - i, tenth)])


def step_kinds_of(groups: Iterable[Group]) -> list[StepKind]:
    """Sort groups into kinds. Steps with many more calls than usual, such as those that include a
    rollout or an evaluation, are a kind of their own."""
    by_source = defaultdict(list)
    for group in groups:
        by_source[group.kind].append(group)
    kinds = defaultdict(list)
    for kind, same in by_source.items():
        most = SLOW * max(quantile(same, _calls), 1)
        for group in same:
            kinds[kind, total_of([group], "calls") > most * group.steps].append(group)
    return list(map(StepKind, kinds.values()))
