"""The batch is so small that most of a step is work that takes as long for any batch."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim, DeviceState
from recscope._analysis.close_ups.attribution import (
    in_usual_steps,
    least_ns,
    model_call,
    timed_step,
)
from recscope._analysis.close_ups.mean_step import MeanStep, by_phase
from recscope._analysis.facts import Facts
from recscope._analysis.gpu import (
    LARGER_BATCH_FACTOR,
    batch_size,
    has_room_for_a_larger_batch,
    used_bytes,
)
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import FORWARD_AND_BACKWARD, PASSES, total_of
from recscope._reading.formatting import format_bytes
from recscope._reading.phases import Phase

_LEAST_OVERHEAD = 0.6
_FACTOR_ON_A_CPU = 8
_LEAST_GAIN_OF_A_BATCH = 0.1
_SHORTEST_KERNEL_NS = 5000  # A kernel takes about this long, however small the batch.


def _on_a_cpu(facts: Facts, step: MeanStep) -> Iterator[Claim]:
    """Claim the operators' overhead and the optimizer's time. Both are paid once in a step, and a
    larger batch needs fewer steps for the same samples."""
    calls = [call for call in step.calls if call.phase in PASSES]
    fixed = by_phase((call, call.overhead_ns) for call in calls)
    fixed[Phase.OPTIMIZER] = step.phases[Phase.OPTIMIZER]
    share = sum(fixed.values()) / max(sum(step.phases[phase] for phase in PASSES), 1)
    each = facts.samples_in(facts.groups) / max(total_of(facts.groups, "calls"), 1)
    if not each or share < _LEAST_OVERHEAD:
        return
    where, batch = model_call(facts), max(round(each), 1)
    is_the_update = 2 * fixed[Phase.OPTIMIZER] > sum(fixed.values())
    yield Claim(
        "small_batch",
        "{share} of the model's time{called} goes into "
        + ("updating its weights" if is_the_update else "calling {count} small operators a step")
        + ", which takes as long for any batch. That costs about {cost}.",
        f"Give the model a larger batch, such as {_FACTOR_ON_A_CPU * batch:,} samples at a "
        f"time, which would take little longer than {batch:,}.",
        in_usual_steps(
            facts, {phase: ns * (1 - 1 / _FACTOR_ON_A_CPU) for phase, ns in fixed.items()}
        ),
        where=where,
        least_ns=least_ns(facts, 0.3),
        evidence={
            "called": f", {where.words}," if where.words else "",
            "share": f"{min(share, 1):.0%}",
            "count": f"{sum(call.calls for call in calls if not call.is_node):,.0f}",
        },
        is_opportunity=True,
    )


def _on_a_device(facts: Facts, step: MeanStep) -> Iterator[Claim]:
    """Claim the optimizer's work and the shortest kernels, which take as long for any batch."""
    calls = [call for call in step.calls if call.phase in FORWARD_AND_BACKWARD]
    fixed = by_phase((call, min(call.ns, call.calls * _SHORTEST_KERNEL_NS)) for call in calls)
    fixed[Phase.OPTIMIZER] = step.work[Phase.OPTIMIZER]
    busy = in_usual_steps(
        facts, {phase: ns * (1 - 1 / LARGER_BATCH_FACTOR) for phase, ns in fixed.items()}
    )
    sizes = used_bytes(facts), facts.accelerators.memory_bytes
    batch = batch_size(facts)
    yield Claim(
        "small_batch",
        "The job uses {used} of the GPU's {memory}, and work that takes as long for any batch "
        "costs about {cost}.",
        f"Give the model a larger batch, such as {LARGER_BATCH_FACTOR * batch:,} samples at a "
        f"time in place of {batch:,}.",
        busy,
        where=model_call(facts),
        least_ns=least_ns(facts, _LEAST_GAIN_OF_A_BATCH),
        evidence=dict(zip(("used", "memory"), map(format_bytes, sizes), strict=True)),
        is_opportunity=True,
        device_state=DeviceState.BUSY,
    )


def find(facts: Facts) -> Iterator[Claim]:
    if not (step := timed_step(facts)):
        return
    if facts.knows_idleness:
        if has_room_for_a_larger_batch(facts):
            yield from _on_a_device(facts, step)
    elif not step.is_on_device:
        yield from _on_a_cpu(facts, step)


RULE = Rule(for_each_process(find), opportunities=["small_batch"])
