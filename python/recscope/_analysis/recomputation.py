"""Activation checkpointing runs the forward pass again."""

from collections.abc import Iterator

from recscope._analysis.blame import Blame
from recscope._analysis.claims import Claim, Side
from recscope._analysis.facts import Facts
from recscope._analysis.in_every_step import common_path, least_ns, place_of, shares_of, timed_step
from recscope._reading.phases import Phase

_LEAST_SHARE = 0.1


def find(facts: Facts) -> Iterator[Claim]:
    step = facts.mean_step
    if (
        not facts.groups
        or not step.is_whole
        or not (calls := [x for x in step.calls if x.is_rerun])
    ):
        return
    ns = sum(call.ns for call in calls)
    if not timed_step(facts):
        flops = sum(x.flops or 0 for x in step.calls if x.phase is Phase.BACKWARD)
        ns = step.phases[Phase.BACKWARD] * sum(call.flops or 0 for call in calls) / max(flops, 1)
    yield Claim(
        "recomputation",
        "Activation checkpointing recomputes the forward pass{mostly}, which costs about {cost}.",
        "If the memory allows, checkpoint fewer layers, or none.",
        shares_of(facts, {Phase.BACKWARD: ns}),
        Phase.BACKWARD,
        Blame(step.layers[path].frame) if (path := common_path(calls)) else place_of(calls),
        least_ns=least_ns(facts, _LEAST_SHARE),
        is_a_trade=True,
        side=Side.BUSY,
    )
