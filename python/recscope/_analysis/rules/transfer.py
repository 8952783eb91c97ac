"""Copies between the host and the device take much of each step."""

from collections import defaultdict
from collections.abc import Iterator

from recscope._analysis.claims import Claim, DeviceState
from recscope._analysis.close_ups.attribution import in_usual_steps, least_ns, place_of, timed_step
from recscope._analysis.close_ups.mean_step import Call, MeanStep, by_phase
from recscope._analysis.facts import Facts
from recscope._analysis.gpu import name_of
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import PASSES
from recscope._reading.close_ups import Transfer
from recscope._reading.formatting import format_bytes

_LEAST_SHARE = 0.15


def _advise_on_copies(step: MeanStep, calls: list[Call], is_upload: bool) -> str:
    ns = sum(call.ns for call in calls)
    is_pinned = 2 * sum(x.ns for x in calls if Transfer.IS_PINNED in x.transfer) > ns
    computing_ns = sum(step.work[phase] for phase in PASSES)
    computing_ns -= sum(call.ns for call in calls if call.phase in PASSES)
    can_hide = 2 * computing_ns > ns
    less = "Send less, as in a smaller dtype, or keep the data on the GPU."
    if not is_pinned:
        how = "pin_memory=True in the DataLoader" if is_upload else "a buffer that is pinned"
        then = " On a second stream, the copy can then overlap the computing." if can_hide else ""
        return f"The host's memory is not pinned: use {how}, and non_blocking=True.{then}"
    if can_hide:
        return "The memory is pinned already. Copy on a second stream, to overlap the computing."
    return f"The memory is pinned already, and there is too little computing to hide it. {less}"


def find(facts: Facts) -> Iterator[Claim]:
    if not (step := timed_step(facts)) or not step.is_on_device:
        return
    by_direction = defaultdict(list)
    for call in step.calls:
        if Transfer.COPIES in call.transfer and call.tensors:
            by_direction[call.tensors[0].device != "cpu"].append(call)
    for is_upload, calls in by_direction.items():
        times = by_phase((call, call.ns) for call in calls)
        size = sum(call.calls * call.tensors[0].size for call in calls)
        yield Claim(
            "transfer",
            f"Copying {{size}} a step {'to' if is_upload else 'from'} the {name_of(facts)} cost "
            "{cost}{mostly}.",
            _advise_on_copies(step, calls, is_upload),
            in_usual_steps(facts, times),
            max(times, key=times.__getitem__),
            place_of(calls),
            least_ns=least_ns(facts, _LEAST_SHARE),
            evidence={"size": format_bytes(round(size))},
            device_state=DeviceState.BUSY,
        )


RULE = Rule(for_each_process(find), findings=["transfer"])
