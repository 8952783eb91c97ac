"""A Python loop calls operators so small that the calls take longer than their work."""

from collections import defaultdict
from collections.abc import Iterator

from recscope._analysis.claims import Claim, DeviceState
from recscope._analysis.close_ups.attribution import (
    in_usual_steps,
    least_ns,
    place_of,
    timed_step,
)
from recscope._analysis.close_ups.mean_step import LEAST_REPEATS, SLICING, Call, MeanStep, by_phase
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._reading.phases import Phase

_LOOPING = (Phase.FORWARD, Phase.OTHER)
_LEAST_SHARE_OF_A_LOOP = 0.2


def _loops(step: MeanStep) -> Iterator[list[Call]]:
    """Yield the calls of each function that has a loop, with their gradients. Many layers that run
    the same line are no loop, and nor is an optimizer's walk over the parameters."""
    by_function = defaultdict(list)
    for call in step.calls:
        *_, first = call.ancestors
        frame, is_repeated = first.frame, first.repeats >= LEAST_REPEATS and not first.is_node
        if frame and not frame.is_library and is_repeated and first.phase in _LOOPING:
            by_function[frame.file, frame.function].append(call)
    yield from by_function.values()


def _goes_through_items(step: MeanStep) -> bool:
    """Whether the loop takes independent items from a tensor, and so can be vectorized. Otherwise,
    as with a recurrent cell, each iteration needs the one before."""
    names = {call.name for call in step.calls if call.repeats >= LEAST_REPEATS}
    takes_apart = any(call.name in ("aten::unbind", "aten::split") for call in step.calls)
    has_cell = any(name.endswith("_cell") for name in names)
    return (takes_apart or not names.isdisjoint(SLICING)) and not has_cell


def _loop(facts: Facts, calls: list[Call]) -> Iterator[Claim]:
    times = by_phase((call, call.overhead_ns) for call in calls)
    if sum(times.values()) < 2 * sum(call.work_ns for call in calls):
        return
    count = sum(call.calls for call in calls if not call.is_node and not call.parent)
    has_gradients = times.get(Phase.BACKWARD, 0) > sum(times.values()) / 5
    is_a_recurrence = not _goes_through_items(facts.mean_step)
    also = " with their gradients" if has_gradients else ""
    yield Claim(
        "tiny_operators",
        "A Python loop calls {count} tiny operators in each step{mostly}, which"
        f"{also} cost {{cost}}.",
        "Let torch.compile fuse the loop, or use a fused module such as nn.LSTM."
        if is_a_recurrence
        else "Compute it for all items at once, with one operator on the whole tensor.",
        in_usual_steps(facts, times, DeviceState.IDLE),
        max(times, key=times.__getitem__),
        place_of(calls, DeviceState.IDLE),
        least_ns=least_ns(facts, _LEAST_SHARE_OF_A_LOOP),
        evidence={"count": f"{count:,.0f}"},
        is_opportunity=is_a_recurrence,
        device_state=DeviceState.IDLE,
    )


def find(facts: Facts) -> Iterator[Claim]:
    if (step := timed_step(facts)) and step.is_on_device == facts.knows_idleness:
        for calls in _loops(step):
            yield from _loop(facts, calls)


RULE = Rule(for_each_process(find), findings=["tiny_operators"], opportunities=["tiny_operators"])
