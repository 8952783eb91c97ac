"""The job's own code runs for long after the last step."""

from collections.abc import Iterator

from recscope._analysis.blame import blame_lines
from recscope._analysis.claims import Claim, all_time_in
from recscope._analysis.facts import Facts
from recscope._analysis.outside_steps import (
    least_outside_ns,
    main_phase,
    overlaps_other_steps,
    own_work,
)
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import OWN_WORK


def find(facts: Facts) -> Iterator[Claim]:
    if not facts.steps.windows:
        return
    tail, least_ns = facts.outside.tail, least_outside_ns(facts)
    claimed = all_time_in([tail], OWN_WORK)
    if sum(claimed.values()) < least_ns or not facts.has_left_the_steps:
        return
    is_hidden = overlaps_other_steps(
        facts, facts.life.last_ns - facts.outside.tail_ns, facts.life.last_ns
    )
    if (
        not is_hidden
        and (where := blame_lines(facts, own_work(facts.outside.lines_of(tail)))).frame
    ):
        yield Claim(
            "slow_shutdown",
            "The work after the last step took {cost}{mostly}.",
            "Make that cheaper, or leave it to a job that needs no accelerator.",
            claimed,
            main_phase(claimed),
            where,
            least_ns=least_ns,
        )


RULE = Rule(for_each_process(find), findings=["slow_shutdown"])
