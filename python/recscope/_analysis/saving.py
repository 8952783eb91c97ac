"""The job saves in so many of its steps that no step stands out as a stall."""

from collections.abc import Iterator

from recscope._analysis.blame import line_of_phase
from recscope._analysis.facts import MS, Facts, steps_in, time_in
from recscope._reading.rows import Finding
from recscope._reading.steps import Phase

_LEAST_SHARE = 0.1
_LEAST_PER_STEP_NS = MS
_LEAST_COST_NS = 250 * MS

ADVICE = "Save less often, to a faster disk, or in the background."


def find(facts: Facts) -> Iterator[Finding]:
    phase = Phase.CHECKPOINT
    ns = time_in(facts.profiles, [phase])
    least_ns = max(_LEAST_COST_NS, _LEAST_PER_STEP_NS * steps_in(facts.profiles))
    if ns < max(_LEAST_SHARE * facts.total_ns, least_ns):
        return
    stalled = [profile for profile in facts.profiles if profile.is_slow and profile.phases[phase]]
    if time_in(stalled, [phase]) > 0.8 * ns and 2 * steps_in(stalled) <= steps_in(facts.profiles):
        return
    where = line_of_phase(facts, phase)
    step = facts.onset_of(phase)
    since = facts.describe_onset(step)
    yield Finding(
        "hot_spot",
        f"Frequent saving{since} cost {facts.describe_cost(ns)}{where.clause}.",
        ADVICE,
        facts.cost(ns),
        phase.shown,
        location=where.location,
        step=step,
    )
