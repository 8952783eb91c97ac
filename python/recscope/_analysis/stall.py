"""A minority of steps take far longer than the rest."""

import bisect
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from recscope._analysis import saving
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
# In less time there are too few samples to tell a stall's line.
_LEAST_SAMPLED_NS = 80 * MS

_ADVICE = {
    Phase.CHECKPOINT: saving.ADVICE,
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

    @property
    def ns_a_step(self) -> float:
        return self.ns / self.profile.steps

    @property
    def weighted(self) -> list[tuple[Profile, float]]:
        return [(self.profile, 1.0), *scaled(self.usual, -self.profile.steps)]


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


def _without_the_slight(group: Sequence[_Excess]) -> list[_Excess]:
    """Steps that are only a little slow would blur the count and the first step."""
    longest_first = sorted(group, key=lambda each: -each.ns_a_step)
    sums = list(itertools.accumulate(each.ns for each in longest_first))
    last_that_matters = longest_first[bisect.bisect_left(sums, 0.8 * sums[-1])]
    return [each for each in group if each.ns_a_step >= last_that_matters.ns_a_step / 5]


def _describe(facts: Facts, phase: Phase, group: Sequence[_Excess]) -> Finding | None:
    group = _without_the_slight(group)
    profiles = [each.profile for each in group]
    ns, steps = sum(each.ns for each in group), steps_in(profiles)
    share = _LEAST_SHARE if ns / steps >= _LONG_NS else _LEAST_SHARE_OF_SHORT_ONES
    if ns < max(_LEAST_COST_NS, share * facts.total_ns) or 2 * steps > steps_in(facts.profiles):
        return None
    weighted = [pair for each in group for pair in each.weighted]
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
        f"Step {facts.number(first):,}{args} {took}, which cost {facts.describe_cost(ns)}."
        if steps == 1
        else f"{count_of(steps, 'step')} stalled from step {facts.number(first):,} on, which cost "
        f"{facts.describe_cost(ns)}. Step {facts.number(slowest.slowest_step):,}{args} {took}."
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


def _clear_line(facts: Facts, phase: Phase, excess: _Excess) -> str | None:
    """Return the line that has nearly all of one excess, if there is such a line."""
    if excess.phases[phase] < _LEAST_SAMPLED_NS:
        return None
    for line in facts.steps.break_down(excess.weighted).lines:
        if line.phase == phase and line.ns >= 0.75 * excess.phases[phase]:
            return facts.steps.stack(line.frame)[-1].location
    return None


def _by_cause(facts: Facts, phase: Phase, group: Sequence[_Excess]) -> Iterator[Finding]:
    """A line that is enough for a finding gets its own, and the other stalls share one."""
    by_line = defaultdict(list)
    for excess in group:
        by_line[_clear_line(facts, phase, excess)].append(excess)
    rest = by_line.pop(None, [])
    found = {}
    for line, excesses in by_line.items():
        if finding := _describe(facts, phase, excesses):
            found[line] = finding
        else:
            rest += excesses
    if rest and (finding := _describe(facts, phase, rest)):
        # They may be shorter stalls on a line that has longer ones.
        same = next((x for x in found if finding.location in (None, found[x].location)), None)
        if same is None:
            yield finding
        else:
            found[same] = _describe(facts, phase, by_line[same] + rest) or found[same]
    yield from found.values()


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
        yield from _by_cause(facts, phase, group)
