"""Python's garbage collector takes a large part of the run."""

from collections.abc import Iterator

from recscope._analysis.blame import line_of_phase
from recscope._analysis.claims import Claim, by_group, whole
from recscope._analysis.facts import Facts
from recscope._analysis.parts import parts_of
from recscope._analysis.sums import MS, time_in
from recscope._reading.phases import Phase

_LEAST_SHARE = 0.1
_LEAST_COST_NS = 50 * MS


def find(facts: Facts) -> Iterator[Claim]:
    for groups, least_ns in parts_of(facts, _LEAST_SHARE, _LEAST_COST_NS):
        if time_in(groups, [Phase.GC]) >= least_ns:
            shares = whole(groups, [Phase.GC])
            yield Claim(
                "gc",
                "Garbage collection{since} cost {cost}{mostly}.",
                "Call gc.freeze() once the job is set up, keep fewer small objects alive, and "
                "remove any gc.collect() from the loop.",
                shares,
                Phase.GC,
                line_of_phase(facts, groups, Phase.GC),
                facts.onset(by_group(shares)),
                least_ns,
            )
