"""Saving checkpoints takes a large part of the steps. That is a stall if few steps save, and
otherwise a hot spot."""

from collections.abc import Iterator

from recscope._analysis.blame import blame
from recscope._analysis.claims import Claim, all_time_in, by_group
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.rules import hot_spot, stall
from recscope._analysis.steps.totals import steps_in, time_in, total_of
from recscope._reading.phases import Phase

_ADVICE = "Save less often, to a faster disk, or in the background."


def find(facts: Facts) -> Iterator[Claim]:
    phase = Phase.CHECKPOINT
    groups = [group for group in facts.groups if group.phases[phase]]
    if not (saves := total_of(groups, "saves")):
        return
    ns = time_in(groups, [phase])
    # A save after the last step has the same cause, so it is claimed too.
    claimed = all_time_in([*groups, facts.outside.tail], [phase])
    where = blame(facts, [(group, 1) for group in groups], [phase], ns)
    if 3 * saves <= steps_in(facts.groups):
        first = min(group.first_step for group in groups)
        least_ns = stall.least_ns(facts, ns / saves)
        if ns >= least_ns:
            yield Claim("stall", stall.SENTENCE, _ADVICE, claimed, phase, where, first, least_ns)
    elif ns >= (least_ns := hot_spot.least_hot_spot_ns(facts)):
        sentence = "Frequent saving{since} cost {cost}{mostly}."
        step = facts.onset(by_group(claimed))
        yield Claim("hot_spot", sentence, _ADVICE, claimed, phase, where, step, least_ns)


RULE = Rule(for_each_process(find), findings=["stall", "hot_spot"])
