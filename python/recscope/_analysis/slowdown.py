"""Steps have become slower, at once or little by little, and have stayed so."""

import statistics
from collections.abc import Iterator, Sequence

from recscope._analysis.blame import blame, scaled
from recscope._analysis.facts import MS, WORK, Facts, mean_of, steps_in, typical_of
from recscope._analysis.loaders import into_workers
from recscope._analysis.trend import Trend, fit
from recscope._reading.rows import Finding
from recscope._reading.steps import Phase, Profile, Span
from recscope._reading.words import format_duration

_LEAST_WINDOWS = 20
_LEAST_GROWTH = 0.15
# A machine that shares its cores, caches or power slows all phases alike, by up to this.
_MACHINE_FACTOR = 1.75
_LEAST_COST_NS = 250 * MS


def _smoothed(values: Sequence[float]) -> list[float]:
    """A running median, which keeps a jump where it is and drops a stall."""
    return [statistics.median(values[max(i - 2, 0) : i + 3]) for i in range(len(values))]


def _medians(profiles: Sequence[Profile]) -> dict[Phase, float]:
    return {phase: statistics.median(mean_of([p], [phase]) for p in profiles) for phase in WORK}


def _starved(profiles: Sequence[Profile]) -> float:
    return sum(profile.starved_ns for profile in profiles) / steps_in(profiles)


def _growth(before: dict[Phase, float], after: dict[Phase, float]) -> dict[Phase, float]:
    """Return what each phase has gained, less what a slower machine would explain."""
    total = sum(before.values())
    factors = [after[phase] / ns for phase, ns in before.items() if ns > total / 20]
    machine = min(factors) if len(factors) > 1 else 1
    machine = machine if 1 < machine < _MACHINE_FACTOR else 1
    return {phase: after[phase] - machine * ns for phase, ns in before.items()}


def _date_and_cost(windows: Sequence[Span], phases: Sequence[Phase]) -> tuple[Trend, float]:
    """The phases that did not grow show how fast the machine was at each moment."""
    profiles = [typical_of(window) for window in windows]
    others = [phase for phase in WORK if phase not in phases]
    grown = _smoothed([mean_of([profile], phases) for profile in profiles])
    pace = _smoothed([mean_of([profile], others) for profile in profiles])
    if min(pace) <= min(grown) / 2:
        pace = [1.0] * len(windows)
    steps = [window.first_step + window.steps / 2 for window in windows]
    trend = fit(steps, [ns / each for ns, each in zip(grown, pace, strict=True)])
    base = max(trend.base, 0)
    since = range(trend.first, len(windows))
    return trend, sum((grown[i] - base * pace[i]) * windows[i].steps for i in since)


def find(facts: Facts) -> Iterator[Finding]:
    if len(facts.windows) < _LEAST_WINDOWS:
        return
    # The first windows keep one step each. In a long run, those few cold steps would count for as
    # much as thousands, so they are used only for a slowdown that the other windows do not show.
    least = statistics.median(window.steps for window in facts.windows) / 8
    full = [window for window in facts.windows if window.steps >= least]
    found = list(_find_in(facts, full))
    yield from found if found or len(full) == len(facts.windows) else _find_in(facts, facts.windows)


def _find_in(facts: Facts, windows: Sequence[Span]) -> Iterator[Finding]:
    profiles = [typical_of(window) for window in windows]
    values = _smoothed([mean_of([profile]) for profile in profiles])
    trend = fit([window.first_step + window.steps / 2 for window in windows], values)
    count, first = len(windows), trend.first
    # What climbs from the start is compared with its first steps.
    early = slice(0, max(first, count // 8) if trend.is_gradual else first)
    late = slice(count - max((count - first) // 4, count // 10), None)
    if early.stop < 5:
        return
    is_apart = statistics.quantiles(values[late])[0] > statistics.quantiles(values[early])[2]
    before, after = _medians(profiles[early]), _medians(profiles[late])
    growth = _growth(before, after)
    phases = sorted(WORK, key=lambda phase: -growth[phase])
    gained, base = sum(growth.values()), sum(before.values())
    if not is_apart or gained < _LEAST_GROWTH * base:
        return
    if 2 * (_starved(profiles[late]) - _starved(profiles[early])) > sum(after.values()) - base:
        return  # That is contention.
    phases = [phase for phase in phases if growth[phase] >= gained / 5]
    trend, ns = _date_and_cost(windows, phases)
    if ns < max(_LEAST_COST_NS, facts.total_ns / 20):
        return

    steps = sum(window.steps for window in windows[late])
    weighted = scaled(profiles[late], steps) + scaled(profiles[early], -steps)
    where = blame(facts, weighted, phases, steps * sum(after[p] - before[p] for p in phases))
    # Operators also feel the machine unevenly, as when a neighbour fills the memory bus.
    is_slight = gained < base / 2 and after[phases[0]] < 3 * before[phases[0]]
    if where.native_share > 0.5 and not where.path and is_slight:
        return
    if phases[0] is Phase.DATA:
        where = into_workers(facts, where, ns)
    step = windows[trend.first].first_step if trend.first else 0
    slower = base + sum(after[phase] - before[phase] for phase in phases)
    change = f"from {format_duration(base)} to {format_duration(slower)}"
    yield Finding(
        "slowdown",
        (
            f"Steps have grown steadily slower since step {facts.number(step):,}, {change}"
            if trend.is_gradual
            else f"Steps have been slower since step {facts.number(step):,}, {change}"
        )
        + f", which cost {facts.describe_cost(ns)}. "
        + f"The time is in {phases[0].shown}{where.clause}.",
        "Look there for something that grows with each step, such as a list or a cache."
        if trend.is_gradual
        else "Look for what changes at that step: a schedule, the data, or a switch in the code.",
        facts.cost(ns),
        phases[0].shown,
        where.path,
        where.location,
        step=step,
    )
