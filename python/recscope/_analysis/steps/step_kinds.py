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

SLOW = 1.5  # Times the usual step.
_NEAR_WINDOWS = 5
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
    usual: list[tuple[Group, float]]  # With weights that make them stand for its steps.

    def of(self, phase: Phase) -> float:
        usual_ns = sum(g.phases[phase] * weight for g, weight in self.usual)
        excess_ns = self.group.phases[phase] - usual_ns
        if phase in _BY_INPUT and excess_ns > 0 and (size := self._input_size) > SLOW:
            return max(self.group.phases[phase] - SLOW * size * usual_ns, 0)
        return excess_ns

    @property
    def _input_size(self) -> float:
        """As a multiple of the usual. A prompt takes longer than each token that follows it."""
        usual = sum(g.series["input_elements"] * weight for g, weight in self.usual)
        return self.group.series["input_elements"] / usual if usual else 1

    @property
    def weighted(self) -> list[tuple[Group, float]]:
        return [(self.group, 1.0), *((group, -weight) for group, weight in self.usual)]


class StepKind:
    """Steps that have one source, and run the same models about equally often."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups
        self._calls = max(quantile(groups, _calls), 1)
        self.windows = [list(g) for _, g in itertools.groupby(groups, lambda g: g.place[0])]

    def size_of(self, group: Group) -> float:
        """Return how many usual steps it amounts to, since more calls take longer."""
        return max(group.steps, _calls(group) / self._calls)

    def level_of(self, groups: Sequence[Group], phases: Iterable[int] = WORK) -> float:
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
        levels = list(map(self.level_of, self.usual))
        baselines = list(_baselines(levels))
        steady = [i for i, level in enumerate(levels) if level <= 1.25 * baselines[i]]
        found = []
        for index, groups in enumerate(self.windows):
            # The steps after it, or a lasting slowdown would begin with a stall.
            start = max(min(bisect.bisect(steady, index), len(steady) - _NEAR_WINDOWS), 0)
            near = [group for i in steady[start : start + _NEAR_WINDOWS] for group in self.usual[i]]
            for group in groups:
                if near and self.level_of([group]) > SLOW * baselines[index]:
                    size = self.size_of(group) * steps_in(near) / sum(map(self.size_of, near))
                    found.append(Excess(group, scaled(near, size)))
        return found


def _baselines(levels: Sequence[float]) -> Iterator[float]:
    """A level is the usual one if it lasts to either end of the run, for a tenth of it or more.
    One that rises and falls again is a stall, however long."""
    near, median, tenth = smoothed(levels, 7), statistics.median(levels), len(levels) // 10
    before = list(itertools.accumulate(near, min))
    after = list(itertools.accumulate(reversed(near), min))
    for i, level in enumerate(near):
        yield max(min(level, median), before[max(i, tenth)], after[max(len(near) - 1 - i, tenth)])


def step_kinds_of(groups: Iterable[Group]) -> list[StepKind]:
    """Steps that also run a cycle of calls, as a rollout or an evaluation is, are a kind too."""
    by_source = defaultdict(list)
    for group in groups:
        by_source[group.kind].append(group)
    kinds = defaultdict(list)
    for kind, same in by_source.items():
        most = SLOW * max(quantile(same, _calls), 1)
        for group in same:
            kinds[kind, total_of([group], "calls") > most * group.steps].append(group)
    return list(map(StepKind, kinds.values()))
