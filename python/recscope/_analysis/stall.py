"""A minority of steps take far longer than the rest."""

import bisect
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from recscope._analysis.blame import blame, scaled
from recscope._analysis.facts import MS, WORK, Facts, mean_of, steps_in
from recscope._analysis.loaders import into_workers
from recscope._reading.rows import Finding
from recscope._reading.steps import Phase, Profile
from recscope._reading.words import count_of, escape, format_duration

_PHASES = (*WORK, Phase.CHECKPOINT)
_LEAST_SHARE = 0.05
_LEAST_COST_NS = 400 * MS
# Shorter stalls must add up to more, since every job saves and logs now and then.
_LONG_NS = 150 * MS
_LEAST_SHARE_OF_SHORT_ONES = 0.12
# Operators take longer on a larger batch, and while the machine is busy.
_LEAST_FACTOR_IN_OPERATORS = 4

_ADVICE = {
    Phase.CHECKPOINT: "Save less often, to a faster disk, or in the background.",
    Phase.DATA: "Look for slow samples. If it is each epoch's start, try persistent_workers=True.",
}


class _Excess(NamedTuple):
    profile: Profile
    usual: Sequence[Profile]  # What it is compared with.
    phases: dict[Phase, float]

    @property
    def ns(self) -> float:
        """Without the time for which it had no CPU."""
        return max(sum(self.phases.values()) - self.profile.starved_ns, 0)


def _excesses(facts: Facts, has_trend: bool) -> Iterator[_Excess]:
    """A stall that goes on becomes the usual step, so usual steps can be in one too."""
    usual = [profile for profile in facts.profiles if not profile.is_slow]
    if not usual:
        return
    limit = 2 * statistics.median(mean_of([profile]) for profile in usual)
    calm = [profile for profile in usual if has_trend or mean_of([profile]) <= limit]
    places = [profile.window for profile in calm]
    for profile in facts.profiles:
        if profile.is_slow or (not has_trend and mean_of([profile]) > limit):
            # The steps after it, or a lasting slowdown would begin with a stall.
            start = max(min(bisect.bisect(places, profile.window), len(calm) - 5), 0)
            near = calm[start : start + 5]
            gains = {p: profile.phases[p] - profile.steps * mean_of(near, [p]) for p in _PHASES}
            if profile.phases[Phase.EVALUATION]:  # Its metrics come after its last batch.
                gains[Phase.OTHER] = 0
            yield _Excess(profile, near, gains)


def _describe(facts: Facts, phase: Phase, group: Sequence[_Excess]) -> Finding | None:
    # Steps that are only a little slow would blur the count and the first step.
    longest = max(each.ns / each.profile.steps for each in group)
    group = [each for each in group if each.ns / each.profile.steps >= longest / 10]
    profiles = [each.profile for each in group]
    ns, steps = sum(each.ns for each in group), steps_in(profiles)
    share = _LEAST_SHARE if ns / steps >= _LONG_NS else _LEAST_SHARE_OF_SHORT_ONES
    if ns < max(_LEAST_COST_NS, share * facts.total_ns) or 2 * steps > steps_in(facts.profiles):
        return None
    weighted = [(profile, 1.0) for profile in profiles]
    for each in group:
        weighted += scaled(each.usual, -each.profile.steps)
    where = blame(facts, weighted, [phase], sum(each.phases[phase] for each in group))
    is_computing = phase in (Phase.FORWARD, Phase.BACKWARD, Phase.OPTIMIZER)
    is_small = mean_of(profiles) < _LEAST_FACTOR_IN_OPERATORS * facts.typical_ns
    if is_computing and where.native_share > 0.5 and is_small:
        return None
    if phase is Phase.DATA:
        where = into_workers(facts, where, ns)
    first = min(profile.first_step for profile in profiles)
    slowest = max(profiles, key=lambda profile: profile.slowest_ns)
    args = f" ({escape(slowest.slowest_args)})" if slowest.slowest_args else ""
    took = f"took {format_duration(slowest.slowest_ns)}"
    which = (
        f"Step {first:,}{args} {took}, which cost {facts.describe_cost(ns)}."
        if steps == 1
        else f"{count_of(steps, 'step')} stalled from step {first:,} on, which cost "
        f"{facts.describe_cost(ns)}. Step {slowest.slowest_step:,}{args} {took}."
    )
    return Finding(
        "stall",
        f"{which} The time is in {phase.shown}{where.clause}.",
        _ADVICE.get(phase, "Look at what those steps do or wait for that the others do not."),
        facts.cost(ns),
        phase.shown,
        where.path,
        where.location,
        step=first,
    )


def find(facts: Facts, has_trend: bool, is_input_bound: bool) -> Iterator[Finding]:
    """With `has_trend`, the usual step is known to change over the run."""
    groups = defaultdict(list)
    for excess in _excesses(facts, has_trend):
        # What surrounds a compilation belongs to that.
        if excess.ns <= excess.profile.phases[Phase.COMPILE]:
            continue
        phase = max(_PHASES, key=excess.phases.__getitem__)
        if phase is not Phase.DATA or not is_input_bound or facts.is_rare_wait(excess.profile):
            groups[phase].append(excess)
    for phase, group in groups.items():
        if finding := _describe(facts, phase, group):
            yield finding
