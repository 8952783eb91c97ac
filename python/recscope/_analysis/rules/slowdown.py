"""Steps have become slower, at once or little by little, and have stayed so."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from recscope._analysis.blame import Blame, blame
from recscope._analysis.claims import Claim
from recscope._analysis.facts import Facts
from recscope._analysis.loaders.fetches import into_workers
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.step_kinds import StepKind, smoothed
from recscope._analysis.steps.totals import MS, WORK, idle_in, scaled, steps_in, total_of
from recscope._analysis.steps.trend import Trend, fit
from recscope._reading.close_ups import whole_steps
from recscope._reading.formatting import escape, format_duration
from recscope._reading.phases import Phase
from recscope._reading.steps import Frame, Group

_LEAST_WINDOWS = 20
_LEAST_GROWTH = 0.15
# A machine that shares its cores, caches or power slows all phases alike, by up to this.
_MACHINE_FACTOR = 1.75
_LEAST_COST_NS = 250 * MS

_Means = dict[Phase, float]


class _Period(NamedTuple):
    """The steps of one kind in one window."""

    groups: Sequence[Group]
    usual: Sequence[Group]
    means: dict[Phase, float]  # By phase, the time of a usual step.
    first_step: int
    middle: float

    def time_in(self, phases: Iterable[Phase]) -> float:
        return sum(self.means[phase] for phase in phases)


def _periods(facts: Facts, kind: StepKind) -> Iterator[_Period]:
    for groups, usual in zip(kind.windows, kind.usual, strict=True):
        window = facts.steps.windows[groups[0].place[0]]
        means = {phase: kind.level_of(usual, [phase]) for phase in WORK}
        yield _Period(groups, usual, means, window.first_step, window.first_step + window.steps / 2)


def _usual(periods: Sequence[_Period]) -> list[Group]:
    return [group for period in periods for group in period.usual]


def _medians(periods: Sequence[_Period]) -> dict[Phase, float]:
    return {phase: statistics.median(each.means[phase] for each in periods) for phase in WORK}


def _queued_ns_a_step(periods: Sequence[_Period]) -> float:
    return total_of(_usual(periods), "queued_ns") / steps_in(_usual(periods))


def _is_device_bound(facts: Facts) -> bool:
    """Whether the device's work sets the pace, so that a busy host cannot explain a slowdown."""
    return facts.is_on_device and 2 * idle_in(facts.groups) < facts.total_ns


def _growth(facts: Facts, before: _Means, after: _Means) -> _Means:
    """Return what each phase has gained, less what a slower host would explain."""
    total = sum(before.values())
    factors = [after[phase] / ns for phase, ns in before.items() if ns > total / 20]
    machine = min(factors) if len(factors) > 1 else 1
    machine = machine if 1 < machine < _MACHINE_FACTOR and not _is_device_bound(facts) else 1
    return {phase: after[phase] - machine * ns for phase, ns in before.items()}


def _onset_and_cost(
    periods: Sequence[_Period], phases: Sequence[Phase]
) -> tuple[Trend, list[float]]:
    """Return the trend of the `phases` that grew, and what it adds to a step in each period. The
    other phases show how fast the machine was at each moment, and that is divided out."""
    others = [phase for phase in WORK if phase not in phases]
    grown = smoothed([each.time_in(phases) for each in periods], 2)
    pace = smoothed([each.time_in(others) for each in periods], 2)
    if min(pace) <= min(grown) / 2:
        pace = [1.0] * len(periods)
    pairs = list(zip(grown, pace, strict=True))
    trend = fit([each.middle for each in periods], [ns / each for ns, each in pairs])
    base = max(trend.base, 0)
    added = [ns - base * each if i >= trend.first else 0 for i, (ns, each) in enumerate(pairs)]
    return trend, added


def _grown_operator(facts: Facts, step: int, gained_ns: float) -> tuple[str, Blame]:
    """Find the operator that has grown most, by comparing the last close-up with the last one
    before `step`, or else with the first. Return a sentence, and the operator's line."""
    whole = whole_steps(facts.steps.close_ups)
    if len(whole) < 2 or facts.pulse.uses_device != whole[-1].is_timed_on_device:
        return "", Blame()
    before = next((each for each in reversed(whole[:-1]) if each.step < step), whole[0])
    gains: Counter[str] = Counter()
    lines: defaultdict[str, Counter[Frame]] = defaultdict(Counter)
    for sign, close_up in ((-1, before), (1, whole[-1])):
        for row in close_up.operators:
            ns = sign * (row.device_ns if close_up.is_timed_on_device else row.self_ns)
            gains[row.name] += ns
            if row.line:
                lines[row.name][Frame(0, *close_up.lines[row.line - 1])] += ns
    name, ns = gains.most_common(1)[0]
    if not 2 * ns > whole[-1].work_in(tuple(Phase)) - before.work_in(tuple(Phase)) > gained_ns / 4:
        return "", Blame()
    most = (frame for frame, own_ns in lines[name].most_common(1) if 2 * own_ns > ns)
    return f" Most of the growth is in {escape(name)}.", Blame(next(most, None))


def _claim(facts: Facts, periods: Sequence[_Period]) -> Claim | None:
    values = smoothed([each.time_in(WORK) for each in periods], 2)
    trend = fit([each.middle for each in periods], values)
    count, first = len(periods), trend.first
    # A climb that begins at once has no level before it, so it is compared with its first steps.
    early = slice(0, max(first, count // 8) if trend.is_gradual else first)
    late = slice(count - max((count - first) // 4, count // 10), None)
    if early.stop < 5:
        return None
    is_apart = statistics.quantiles(values[late])[0] > statistics.quantiles(values[early])[2]
    before, after = _medians(periods[early]), _medians(periods[late])
    growth = _growth(facts, before, after)
    phases = sorted(WORK, key=lambda phase: -growth[phase])
    gained, base = sum(growth.values()), sum(before.values())
    if not is_apart or gained < _LEAST_GROWTH * base:
        return None
    if min(values[first + (count - first) // 3 :]) < base + gained / 8:
        return None  # Steps were quick again in between, as at the start of each prompt.
    queued_ns = _queued_ns_a_step(periods[late]) - _queued_ns_a_step(periods[early])
    if 2 * queued_ns > sum(after.values()) - base and not _is_device_bound(facts):
        return None  # The rule `cpu_contention` explains this.
    phases = [phase for phase in phases if growth[phase] >= gained / 5]
    trend, added = _onset_and_cost(periods, phases)
    weights = {phase: growth[phase] / sum(map(growth.__getitem__, phases)) for phase in phases}
    claimed = {
        (group, phase): ns * weight * group.steps
        for period, ns in zip(periods, added, strict=True)
        for group in period.groups
        for phase, weight in weights.items()
    }

    steps = steps_in(_usual(periods[late]))
    weighted = scaled(_usual(periods[late]), steps) + scaled(_usual(periods[early]), -steps)
    where = blame(facts, weighted, phases, steps * sum(after[p] - before[p] for p in phases))
    # A busy machine slows some operators more than others, as when it fills the memory bus. So a
    # slight slowdown inside operators, in no particular scope, is not reported.
    is_slight = gained < base / 2 and after[phases[0]] < 3 * before[phases[0]]
    if where.native_share > 0.5 and not where.path and is_slight and not _is_device_bound(facts):
        return None
    slower = base + sum(after[phase] - before[phase] for phase in phases)
    operator, launcher = _grown_operator(facts, periods[trend.first].first_step, slower - base)
    where = where if where.frame else where._replace(frame=launcher.frame)
    how = "grown steadily slower" if trend.is_gradual else "been slower"
    return Claim(
        "slowdown",
        f"Steps have {how} since {{step}}, from {{before}} to {{after}}, which cost {{cost}}. "
        "The time is in {phase}{mostly}.{operator}",
        "Look there for something that grows with each step, such as a list or a cache."
        if trend.is_gradual
        else "Look for what changes at that step: a schedule, the data, or a switch in the code.",
        claimed,
        phases[0],
        into_workers(facts, where, sum(claimed.values())) if phases[0] is Phase.DATA else where,
        periods[trend.first].first_step if trend.first else 0,
        max(_LEAST_COST_NS, facts.total_ns / 20),
        {
            "before": format_duration(base),
            "after": format_duration(slower),
            "operator": operator,
        },
    )


def find(facts: Facts) -> Iterator[Claim]:
    for kind in facts.step_kinds:
        if len(kind.windows) < _LEAST_WINDOWS:
            continue
        periods = list(_periods(facts, kind))
        # The first windows keep one step each. In a long run, those few cold steps would count for
        # as much as thousands, so they are used only for a slowdown that the others do not show.
        least = statistics.median(steps_in(each.groups) for each in periods) / 8
        full = [each for each in periods if steps_in(each.groups) >= least]
        if claim := _claim(facts, full) or (len(full) < len(periods) and _claim(facts, periods)):
            yield claim


RULE = Rule(for_each_process(find), findings=["slowdown"])
