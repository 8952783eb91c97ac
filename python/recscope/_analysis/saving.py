"""Saving checkpoints takes a large part of the steps."""

from collections.abc import Iterator

from recscope._analysis import hot_spot, stall
from recscope._analysis.blame import blame
from recscope._analysis.claims import Claim, by_group, whole
from recscope._analysis.facts import Facts
from recscope._analysis.sums import steps_in, time_in, total_of
from recscope._reading.phases import Phase

_ADVICE = "Save less often, to a faster disk, or in the background."


def find(facts: Facts) -> Iterator[Claim]:
    phase = Phase.CHECKPOINT
    groups = [group for group in facts.groups if group.phases[phase]]
    if not (saves := total_of(groups, "saves")):
        return
    ns = time_in(groups, [phase])
    # The save that follows the last step is one of them.
    shares = whole([*groups, facts.outside.tail], [phase])
    where = blame(facts, [(group, 1) for group in groups], [phase], ns)
    if 3 * saves <= steps_in(facts.groups):
        first, least_ns = (
            min(group.first_step for group in groups),
            stall.least_ns(facts, ns / saves),
        )
        if ns >= least_ns:
            yield Claim("stall", stall.SENTENCE, _ADVICE, shares, phase, where, first, least_ns)
    elif ns >= (least_ns := hot_spot.least_ns(facts)):
        sentence, step = (
            "Frequent saving{since} cost {cost}{mostly}.",
            facts.onset(by_group(shares)),
        )
        yield Claim("hot_spot", sentence, _ADVICE, shares, phase, where, step, least_ns)
