"""Finds the lines, layers and operators that account for the change between two runs."""

import itertools
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from recscope._analysis.close_ups.mean_step import Call
from recscope._analysis.diff import line_matching
from recscope._analysis.diff.line_matching import SourceLine
from recscope._analysis.facts import LEAST_WARM_UP, Facts
from recscope._analysis.lines import frames_of
from recscope._analysis.steps.totals import SECOND, groups_of, split_evenly, steps_in, time_in
from recscope._reader import sample_pause_ns
from recscope._reading.steps import Frame, Stage

_Thing = TypeVar("_Thing")

_IN_STEPS = (Stage.STEPS, Stage.DEVICE_IDLE)
_OUTSIDE = (Stage.OPEN, Stage.STARTUP, Stage.BETWEEN_STEPS, Stage.SHUTDOWN)
_PARTS = 8
# Two runs of one job on a quiet machine differ by this much, however steady each is in itself.
_LEAST_NOISE = 0.03
_LEAST_NOISE_OUTSIDE, _LEAST_NOISE_OUTSIDE_NS = 0.25, SECOND / 2
_LEAST_PART_OF_A_LINE, _LEAST_PART = 0.1, 0.2


@dataclass(frozen=True)
class Row(Generic[_Thing]):
    """A line, a layer or an operator, with its time in each run. It is None in a run that lacks
    it."""

    old: _Thing | None
    new: _Thing | None
    old_ns: float
    new_ns: float

    @property
    def gain_ns(self) -> float:
        return self.new_ns - self.old_ns


class TimeChange(NamedTuple):
    """The change in a mean step, or in all the time outside the steps."""

    old_ns: float
    new_ns: float
    noise_ns: float
    lines: list[Row[Frame]]  # The largest change first.
    reasons: list[Row[Frame]]  # The lines that account for the change.

    @property
    def gain_ns(self) -> float:
        return self.new_ns - self.old_ns

    @property
    def has_changed(self) -> bool:
        return abs(self.gain_ns) > self.noise_ns

    def explains(self, row: Row[_Thing], share: float = _LEAST_PART) -> bool:
        return self.has_changed and row.gain_ns / self.gain_ns >= share


class Layer(NamedTuple):
    path: tuple[str, ...]
    module_class: str


class Comparison(NamedTuple):
    step: TimeChange | None
    outside: TimeChange | None
    layers: list[Row[Layer]]  # In the model's order.
    layer_reasons: list[Row[Layer]]
    operators: list[Row[list[Call]]]  # By name and line, the largest change first.
    is_in_part: bool = False  # Both runs have close-ups, but one has none of a whole step.


def _pair(
    old: Mapping[Hashable, tuple[_Thing, float]], new: Mapping[Hashable, tuple[_Thing, float]]
) -> list[Row[_Thing]]:
    pairs = ((old.get(key, (None, 0)), new.get(key, (None, 0))) for key in {**new, **old})
    return [Row(one, other, one_ns, other_ns) for (one, one_ns), (other, other_ns) in pairs]


def _by_change(rows: list[Row[_Thing]]) -> list[Row[_Thing]]:
    return sorted(rows, key=lambda row: -abs(row.gain_ns))


class _Run:
    """One of the two runs. `key` gives a line the same key in both runs, and the times of steps are
    multiplied by `scale`."""

    def __init__(self, facts: Facts, key: Callable[[SourceLine], Hashable], scale: float) -> None:
        self.facts, self._key, self.scale = facts, key, scale
        groups = groups_of(facts.shown_windows)
        self.step_ns = scale * time_in(groups) / max(steps_in(groups), 1)

    def noise_ns(self) -> float:
        """Return how much the mean step varies from one part of the run to the next, leaving out
        any trend and the largest jump."""
        parts = list(map(groups_of, split_evenly(self.facts.shown_windows, _PARTS)))
        means = [self.scale * time_in(part) / steps_in(part) for part in parts]
        gains = [after - before for before, after in itertools.pairwise(means)]
        if len(gains) < 2:
            return self.step_ns / 4
        trend = statistics.median(gains)
        return statistics.fmean(sorted(abs(gain - trend) for gain in gains)[:-1])

    def lines(self, stages: Sequence[Stage], scale: float) -> dict[Hashable, tuple[Frame, float]]:
        sums: dict[Hashable, tuple[Frame, float]] = {}
        for frame, _, ns in frames_of(self.facts, stages):
            key = self._key(SourceLine.of(frame))
            sums[key] = frame, sums.get(key, (frame, 0))[1] + scale * ns
        return sums

    @property
    def share_of_a_step(self) -> float:
        """The factor from the wall time of all steps to the time of a mean step."""
        groups = groups_of(self.facts.steps.windows[LEAST_WARM_UP:])
        return self.step_ns / max(time_in(groups) * self.facts.wall_share, 1)

    @property
    def step_sample_ns(self) -> float:
        """What a sample adds to a line's time in the mean step."""
        groups = self.facts.all_groups
        pause_ns = sum(x.sample_pause_ns * sum(x.phases) for x in groups) / max(time_in(groups), 1)
        return pause_ns * self.share_of_a_step

    @property
    def outside_sample_ns(self) -> float:
        """What a sample adds to a line's time outside the steps, on average. The sampler counts
        the age of the startup and that of the rest separately."""
        startup_ns = self.facts.stages.startup
        share = min(startup_ns / max(self.outside_ns, 1), 1)
        early_ns, late_ns = map(sample_pause_ns, (startup_ns, self.facts.life_ns - startup_ns))
        return share * early_ns + (1 - share) * late_ns

    @property
    def outside_ns(self) -> float:
        stages = self.facts.stages
        return self.facts.life_ns - stages.idle - self.facts.outside.busy_ns

    def layers(self, fold: bool) -> dict[Hashable, tuple[Layer, float]]:
        """Return the time of each layer. With `fold`, layers whose names differ only in their
        numbers count as one."""
        sums: dict[Hashable, tuple[Layer, float]] = {}
        for path, each in self.facts.mean_step.layers.items():
            names = tuple(re.sub(r"\b\d+\b", "*", name) for name in path) if fold else path
            layer, ns = Layer(names, each.module_class), each.forward_ns + each.backward_ns
            key = (names[1:], each.module_class) if len(path) > 1 and fold else names[1:] or names
            sums[key] = layer, sums.get(key, (layer, 0))[1] + self.scale * ns
        return sums

    def operators(self) -> dict[Hashable, tuple[list[Call], float]]:
        """Return the time of each outermost operator, including its gradient and its callees."""
        calls: dict[Hashable, list[Call]] = defaultdict(list)
        times: Counter[Hashable] = Counter()
        for call in self.facts.mean_step.calls:
            makers = [each for each in call.ancestors if not each.is_node]
            first = next((each for each in makers[::-1] if "::" in each.name), call)
            key: Hashable = first.name, first.frame and self._key(SourceLine.of(first.frame))
            if call is first:
                calls[key].append(call)
            times[key] += round(self.scale * call.ns)
        return {key: (calls[key], ns) for key, ns in times.items() if calls[key]}


def _time_change(
    totals: Sequence[float], noise_ns: float, rows: list[Row[Frame]], sample_ns: Sequence[float]
) -> TimeChange:
    """Pick the lines whose change is large, and beyond their sampling error. `sample_ns` is what
    one sample of each run adds to a row."""
    change = TimeChange(totals[0], totals[1], noise_ns, _by_change(rows), [])
    for row in change.lines:
        error_ns = math.sqrt(row.old_ns * sample_ns[0] + row.new_ns * sample_ns[1])
        # A line can matter though the total has not changed, since two changes may cancel out.
        is_large = change.explains(row, _LEAST_PART_OF_A_LINE) or abs(row.gain_ns) > 2 * noise_ns
        if is_large and abs(row.gain_ns) > 3 * error_ns:
            change.reasons.append(row)
    return change


def _narrowest(step: TimeChange, rows: list[Row[Layer]]) -> list[Row[Layer]]:
    """Return the layers that explain much of the change, unless their children explain most of
    that."""

    def path_of(row: Row[Layer]) -> tuple[str, ...]:
        return (row.new or row.old or Layer((), "")).path[1:]

    large = [row for row in rows if step.explains(row) and path_of(row)]

    def parts_ns(outer: Row[Layer]) -> float:
        path = path_of(outer)
        return sum(x.gain_ns for x in large if path_of(x)[:-1] == path)

    return _by_change([row for row in large if parts_ns(row) / row.gain_ns < 0.6])


def compare(old: Facts, new: Facts, scale: float) -> Comparison:
    """Compare two processes. The new one's steps are multiplied by `scale`, so that both runs have
    equally many samples in a step."""
    profiles = line_matching.line_profiles_of(old)
    moves = dict.fromkeys(profiles) | line_matching.match(
        profiles, line_matching.line_profiles_of(new)
    )
    runs = before, after = (
        _Run(old, lambda place: moves.get(place, place) or ("gone", place), 1),
        _Run(new, lambda place: place, scale),
    )
    has_steps = [bool(each.shown_windows) for each in (old, new)]
    outside = None
    are_whole = all(x.life.has_stages and not x.steps.notes.is_attached for x in (old, new))
    if are_whole and has_steps[0] == has_steps[1]:
        totals = [run.outside_ns for run in runs]
        noise_ns = max(_LEAST_NOISE_OUTSIDE * min(totals), _LEAST_NOISE_OUTSIDE_NS)
        rows = _pair(*(run.lines(_OUTSIDE, 1) for run in runs))
        outside = _time_change(totals, noise_ns, rows, [run.outside_sample_ns for run in runs])
    if not all(has_steps):
        return Comparison(None, outside, [], [], [])
    noise_ns = max(2 * math.hypot(*map(_Run.noise_ns, runs)), _LEAST_NOISE * before.step_ns)
    sample_ns = [run.step_sample_ns for run in runs]
    rows = _pair(*(run.lines(_IN_STEPS, run.share_of_a_step) for run in runs))
    step = _time_change([before.step_ns, after.step_ns], noise_ns, rows, sample_ns)
    if not old.mean_step.is_whole or not new.mean_step.is_whole:
        has_some = all(each.mean_step.close_ups for each in (old, new))
        return Comparison(step, outside, [], [], [], is_in_part=has_some)
    layers, folded = (_pair(before.layers(fold), after.layers(fold)) for fold in (False, True))
    narrowest = _narrowest(step, layers)
    if not any(step.explains(row, 0.5) for row in narrowest):
        narrowest = _narrowest(step, folded) or narrowest
    operators = _by_change(_pair(before.operators(), after.operators()))
    return Comparison(step, outside, layers, narrowest, operators)
