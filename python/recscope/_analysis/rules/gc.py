"""Python's garbage collector takes a large part of the run."""

from collections.abc import Iterator

from recscope._analysis.blame import line_of_phase
from recscope._analysis.claims import Claim, all_time_in, by_group
from recscope._analysis.facts import Facts
from recscope._analysis.outside_steps import stages_with_thresholds
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import MS, time_in
from recscope._reading.phases import Phase

_LEAST_SHARE = 0.1
_LEAST_COST_NS = 50 * MS


def find(facts: Facts) -> Iterator[Claim]:
    for groups, least_ns in stages_with_thresholds(facts, _LEAST_SHARE, _LEAST_COST_NS):
        if time_in(groups, [Phase.GC]) >= least_ns:
            claimed = all_time_in(groups, [Phase.GC])
            yield Claim(
                "gc",
                "Garbage collection{since} cost {cost}{mostly}.",
                "Call gc.freeze() once the job is set up, keep fewer small objects alive, and "
                "remove any gc.collect() from the loop.",
                claimed,
                Phase.GC,
                line_of_phase(facts, groups, Phase.GC),
                facts.onset(by_group(claimed)),
                least_ns,
            )


RULE = Rule(for_each_process(find), findings=["gc"])
