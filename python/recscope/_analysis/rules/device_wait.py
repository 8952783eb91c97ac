"""The host waits for the device, which empties its queue. The device then idles until the host has
launched more work."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from recscope._analysis.blame import Blame, name_line, own_frame
from recscope._analysis.claims import Claim, DeviceState
from recscope._analysis.close_ups.attribution import in_usual_steps, least_ns, place_of, timed_step
from recscope._analysis.close_ups.mean_step import LEAST_REPEATS, Call, MeanStep
from recscope._analysis.facts import Facts
from recscope._analysis.gpu import name_of
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import WORK, steps_in
from recscope._reading.close_ups import Transfer
from recscope._reading.formatting import escape
from recscope._reading.phases import Phase
from recscope._reading.steps import Frame, Stage

_LEAST_SHARE = 0.1
_METHODS_OF_TENSORS = ("torch/_tensor", "torch/functional.py", "torch/cuda/", "torch/accelerator/")

_FOR_A_VALUE = (
    "Keep the value on the GPU, as with torch.where or a running sum, and read it only every so "
    "many steps."
)
_FOR_A_SIZE = "Use an operator whose result has a fixed size, such as torch.where or masked_fill."
_FOR_A_COPY = (
    "Make the tensor on the GPU or keep it there, or copy it from pinned memory with "
    "non_blocking=True."
)
_FOR_A_RESULT = (
    "Copy it less often, or into pinned memory with non_blocking=True, and work on it once the "
    "next batch has been launched."
)


class _Wait(NamedTuple):
    gain_ns: float  # What a mean step would gain if the host did not wait.
    where: Blame
    what: str
    advice: str


def _describe(call: Call) -> tuple[str, str]:
    """Return what the user has called, and what to do about it."""
    outermost = [each for each in call.ancestors if not each.is_node and "::" in each.name][-1]
    name = escape(outermost.name.removeprefix("aten::"))
    if Transfer.COPIES in call.transfer and call.tensors and call.tensors[0].device != "cpu":
        return "a copy to it", _FOR_A_COPY
    if Transfer.COPIES in call.transfer:
        return "a copy from it", _FOR_A_RESULT
    if call.name in ("aten::_local_scalar_dense", "aten::equal"):
        return {"is_nonzero": "a test of a tensor"}.get(name, f"{name}()"), _FOR_A_VALUE
    return f"{name}, for the size of its result", _FOR_A_SIZE


def _in_operators(step: MeanStep, idle_ns: float) -> Iterator[_Wait]:
    """Yield the waits inside operators, by line. Removing a wait lets the host run ahead by as long
    as it waited, so that bounds the gain."""
    by_line = defaultdict(list)
    for call in step.calls:
        if Transfer.WAITS in call.transfer:
            by_line[call.frame].append(call)
    for calls in by_line.values():
        gain_ns = idle_ns * sum(call.idle_share for call in calls)
        what, advice = _describe(max(calls, key=lambda call: call.idle_share))
        # Removing the waits of a loop removes the loop too, so the bound does not apply.
        if (count := sum(call.calls for call in calls)) >= LEAST_REPEATS:
            what += f", {count:,.0f} times a step"
        else:
            gain_ns = min(gain_ns, sum(max(call.host_ns - call.ns, 0) for call in calls))
        yield _Wait(gain_ns, place_of(calls, DeviceState.IDLE), what, advice)


def _in_synchronize(facts: Facts, idle_ns: float) -> Iterator[_Wait]:
    """Yield the wait in synchronize(). That is no operator, so only stack samples show it."""
    lines: dict[Frame | None, float] = defaultdict(float)
    for frame, _, stage, _, ns in facts.steps.facts.samples():
        stack = facts.steps.stack(frame) if stage == Stage.STEPS else []
        if any(x.function == "synchronize" and x.module.startswith("torch/") for x in stack[-2:]):
            own = own_frame(stack)
            lines[own and own._replace(parent=0)] += ns / steps_in(facts.groups)
    for line, wait_ns in lines.items():
        if wait_ns < 0.8 * sum(lines.values()):
            continue  # With several such lines, the one that causes the idling is unknown.
        advice = "Leave it out if it only serves to time. To order streams, use wait_stream()."
        yield _Wait(min(wait_ns, idle_ns), Blame(line), "synchronize()", advice)


def _in_a_library(facts: Facts, where: Blame) -> Frame | None:
    """If the wait under the user's line is inside a library, return the library's line. A method of
    a tensor does not count, since the user called that directly."""
    lines: Counter[Frame] = Counter()
    for frame, _, stage, _, ns in facts.steps.facts.samples():
        stack = facts.steps.stack(frame) if stage == Stage.STEPS else []
        if (own := own_frame(stack)) and own.location == where.location:
            lines[stack[-1]._replace(parent=0)] += ns
    most = next((frame for frame, _ in lines.most_common(1) if frame.is_library), None)
    return most if most and not most.module.startswith(_METHODS_OF_TENSORS) else None


def find(facts: Facts) -> Iterator[Claim]:
    if not facts.knows_idleness or not facts.groups:
        return
    step = facts.mean_step
    if not (idle_ns := sum(step.idle[phase] for phase in WORK)):
        return
    waits = list(_in_operators(step, idle_ns)) if timed_step(facts) else []
    waits = waits or list(_in_synchronize(facts, idle_ns))
    gain_ns = sum(each.gain_ns for each in waits)
    # If removing the waits would leave most of the idling, the host's own work is the real cause.
    if not waits or 2 * gain_ns < idle_ns - step.idle[Phase.DATA]:
        return
    _, where, what, advice = most = max(waits, key=lambda each: each.gain_ns)
    inside = ""
    if library := _in_a_library(facts, where):
        inside = f" The wait is inside {name_line(library)}."
        advice = (
            "A gradient scaler need not wait for an optimizer that is made with fused=True."
            if library.module.startswith("torch/amp/")
            else "Look at what that library tests there, and for a setting that turns it off."
        )
    yield Claim(
        "device_wait",
        "The host waits for the {device} in {what}{mostly}. That empties the queue, and the "
        "idling after it cost {cost}.{inside}",
        advice,
        in_usual_steps(
            facts, {x: step.idle[x] * gain_ns / idle_ns for x in WORK}, DeviceState.IDLE
        ),
        where=where._replace(is_most=2 * most.gain_ns > gain_ns),
        least_ns=least_ns(facts, _LEAST_SHARE),
        evidence={"device": name_of(facts), "what": what, "inside": inside},
        covers_callees=True,
        device_state=DeviceState.IDLE,
    )


RULE = Rule(for_each_process(find), findings=["device_wait"])
