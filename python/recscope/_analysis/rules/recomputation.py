"""Activation checkpointing runs the forward pass again."""

from collections.abc import Iterator

from recscope._analysis.blame import Blame
from recscope._analysis.claims import Claim, DeviceState
from recscope._analysis.close_ups.attribution import (
    common_path,
    in_usual_steps,
    least_ns,
    place_of,
    timed_step,
)
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._reading.phases import Phase

_LEAST_SHARE = 0.1


def find(facts: Facts) -> Iterator[Claim]:
    step = facts.mean_step
    calls = [call for call in step.calls if call.is_rerun]
    if not facts.groups or not step.is_whole or not calls:
        return
    ns = sum(call.ns for call in calls)
    if not timed_step(facts):
        flops = sum(x.flops or 0 for x in step.calls if x.phase is Phase.BACKWARD)
        ns = step.phases[Phase.BACKWARD] * sum(call.flops or 0 for call in calls) / max(flops, 1)
    yield Claim(
        "recomputation",
        "Activation checkpointing recomputes the forward pass{mostly}, which costs about {cost}.",
        "If the memory allows, checkpoint fewer layers, or none.",
        in_usual_steps(facts, {Phase.BACKWARD: ns}),
        Phase.BACKWARD,
        Blame(step.layers[path].frame) if (path := common_path(calls)) else place_of(calls),
        least_ns=least_ns(facts, _LEAST_SHARE),
        is_opportunity=True,
        device_state=DeviceState.BUSY,
    )


RULE = Rule(for_each_process(find), opportunities=["recomputation"])
