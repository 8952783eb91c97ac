"""Python's garbage collector takes a large part of the run."""

from collections.abc import Iterator

from recscope._analysis.blame import line_of_phase
from recscope._analysis.facts import MS, Facts, time_in
from recscope._reading.rows import Finding
from recscope._reading.steps import Phase

_LEAST_SHARE = 0.1
_LEAST_COST_NS = 50 * MS


def find(facts: Facts) -> Iterator[Finding]:
    ns = time_in(facts.profiles, [Phase.GC])
    if ns < max(_LEAST_COST_NS, _LEAST_SHARE * facts.total_ns):
        return
    where = line_of_phase(facts, Phase.GC)
    step = facts.onset_of(Phase.GC)
    since = facts.describe_onset(step)
    yield Finding(
        "gc",
        f"Garbage collection{since} cost {facts.describe_cost(ns)}{where.clause}.",
        "Call gc.freeze() once the job is set up, keep fewer small objects alive, and remove any "
        "gc.collect() from the loop.",
        facts.cost(ns),
        "gc",
        location=where.location,
        step=step,
    )
