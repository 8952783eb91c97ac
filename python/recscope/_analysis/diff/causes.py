"""Finds the lines, layers and operators that account for the change between two runs."""

import itertools
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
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
_AFTER_STARTUP = (Stage.OPEN, Stage.BETWEEN_STEPS, Stage.SHUTDOWN)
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
) -> dict[Hashable, Row[_Thing]]:
    rows = {}
    for key in {**new, **old}:
        (one, one_ns), (other, other_ns) = old.get(key, (None, 0)), new.get(key, (None, 0))
        rows[key] = Row(one, other, one_ns, other_ns)
    return rows


def _by_change(rows: Iterable[Row[_Thing]]) -> list[Row[_Thing]]:
    return sorted(rows, key=lambda row: -abs(row.gain_ns))


class _Lines(NamedTuple):
    """The sampled lines of one run, under keys that are the same in both runs."""

    times: dict[Hashable, tuple[Frame, float]]
    variances: defaultdict[Hashable, float]  # The square of each time's sampling error.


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

    def _lines(self, pauses_ns: Mapping[Sequence[Stage], float], scale: float) -> _Lines:
        """`pauses_ns` has the stages to count, with the mean time between their samples."""
        lines = _Lines({}, defaultdict(float))
        for stages, pause_ns in pauses_ns.items():
            for frame, _, ns in frames_of(self.facts, stages):
                key = self._key(SourceLine.of(frame))
                lines.times[key] = frame, lines.times.get(key, (frame, 0))[1] + scale * ns
                lines.variances[key] += scale**2 * ns * pause_ns
        return lines

    def lines_in_a_step(self) -> _Lines:
        groups = groups_of(self.facts.steps.windows[LEAST_WARM_UP:])
        total_ns = max(time_in(groups), 1)
        pause_ns = sum(x.sample_pause_ns * sum(x.phases) for x in groups) / total_ns
        scale = self.step_ns / max(total_ns * self.facts.wall_share, 1)
        return self._lines({_IN_STEPS: pause_ns}, scale)

    def lines_outside(self) -> _Lines:
        """The sampler slows down as the process gets older, and starts afresh at the first step."""
        life = self.facts.life
        startup_ns = (life.first_step_ns or life.last_ns) - life.birth_ns
        rest_ns = life.last_ns - (life.first_step_ns or life.birth_ns)
        ages_ns = {(Stage.STARTUP,): startup_ns, _AFTER_STARTUP: rest_ns}
        return self._lines({x: sample_pause_ns(max(ns, 0)) for x, ns in ages_ns.items()}, 1)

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


def _time_change(totals: Sequence[float], noise_ns: float, old: _Lines, new: _Lines) -> TimeChange:
    """Pick the lines whose change is large, and beyond their sampling error."""
    rows = _pair(old.times, new.times)
    change = TimeChange(totals[0], totals[1], noise_ns, _by_change(rows.values()), [])
    for key, row in rows.items():
        error_ns = math.sqrt(old.variances[key] + new.variances[key])
        # A line can matter though the total has not changed, since two changes may cancel out.
        is_large = change.explains(row, _LEAST_PART_OF_A_LINE) or abs(row.gain_ns) > 2 * noise_ns
        if is_large and abs(row.gain_ns) > 3 * error_ns:
            change.reasons.append(row)
    return change._replace(reasons=_by_change(change.reasons))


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
        outside = _time_change(totals, noise_ns, before.lines_outside(), after.lines_outside())
    if not all(has_steps):
        return Comparison(None, outside, [], [], [])
    noise_ns = max(2 * math.hypot(*map(_Run.noise_ns, runs)), _LEAST_NOISE * before.step_ns)
    totals = [run.step_ns for run in runs]
    step = _time_change(totals, noise_ns, before.lines_in_a_step(), after.lines_in_a_step())
    if not old.mean_step.is_whole or not new.mean_step.is_whole:
        has_some = all(each.mean_step.close_ups for each in (old, new))
        return Comparison(step, outside, [], [], [], is_in_part=has_some)
    layers, folded = (
        list(_pair(before.layers(fold), after.layers(fold)).values()) for fold in (False, True)
    )
    narrowest = _narrowest(step, layers)
    if not any(step.explains(row, 0.5) for row in narrowest):
        narrowest = _narrowest(step, folded) or narrowest
    operators = _by_change(_pair(before.operators(), after.operators()).values())
    return Comparison(step, outside, layers, narrowest, operators)
