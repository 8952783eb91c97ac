"""Imports, or the job's own setup, take long before the first step."""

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
from recscope._analysis.steps.totals import OWN_WORK, SECOND
from recscope._reading.phases import Phase
from recscope._reading.steps import Group, Stage

_LONGEST_USUAL_IMPORTS_NS = 30 * SECOND


def _start(facts: Facts) -> Iterator[Claim]:
    outside, least_ns = facts.outside, least_outside_ns(facts)
    groups = [outside.startup, *([] if facts.steps.windows else [outside.tail])]
    claimed, lines = facts.setup_in_warm_up
    claimed = {**all_time_in(groups, OWN_WORK), **claimed}
    lines = lines + own_work([line for group in groups for line in outside.lines_of(group)])
    lines.sort(key=lambda line: -line.ns)
    if sum(claimed.values()) < least_ns or (facts.steps.notes.is_attached and facts.steps.windows):
        return
    start_ns = facts.life.birth_ns + round(outside.imports_ns)
    is_hidden = overlaps_other_steps(
        facts, start_ns, facts.life.first_step_ns or facts.life.last_ns
    )
    if not is_hidden and (where := blame_lines(facts, lines)).frame:
        yield Claim(
            "slow_start",
            "Starting took {cost}{mostly}."
            if facts.steps.windows
            else "The job has spent {cost} with no step{mostly}.",
            "Do that once and keep the result, or do it while the first steps run.",
            claimed,
            main_phase(claimed),
            where,
            least_ns=least_ns,
        )


def _imports(facts: Facts) -> Iterator[Claim]:
    ns = facts.outside.imports_ns
    if ns >= max(_LONGEST_USUAL_IMPORTS_NS, least_outside_ns(facts)):
        lines = [x for x in facts.steps.lines if x.is_import and x.stage == Stage.STARTUP]
        yield Claim(
            "slow_start",
            "Importing libraries took {cost}{mostly}.",
            "Keep the environment on a local disk, with its compiled files, and import less.",
            all_time_in([Group([ns if phase is Phase.OTHER else 0 for phase in Phase])]),
            where=blame_lines(facts, lines),
            least_ns=0,
        )


def find(facts: Facts) -> Iterator[Claim]:
    yield from _imports(facts)
    if facts.steps.windows or not facts.has_left_the_steps:
        yield from _start(facts)


RULE = Rule(for_each_process(find), findings=["slow_start"])
