"""The device idles in the model's passes, since the host cannot give it work fast enough."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim, DeviceState
from recscope._analysis.close_ups.attribution import (
    in_usual_steps,
    least_ns,
    model_call,
    place_of,
    timed_step,
)
from recscope._analysis.close_ups.mean_step import MeanStep, by_phase
from recscope._analysis.facts import Facts
from recscope._analysis.gpu import batch_size, has_room_for_a_larger_batch, name_of
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import PASSES
from recscope._reading.close_ups import Transfer
from recscope._reading.formatting import format_duration
from recscope._reading.phases import Phase

_LEAST_SHARE = 0.25


def _advise(facts: Facts, step: MeanStep) -> str:
    is_fused = any("_fused_" in call.name for call in step.calls)
    if not is_fused and 2 * step.idle[Phase.OPTIMIZER] > sum(step.idle[x] for x in PASSES):
        return "Most of them are the optimizer's: make it with fused=True."
    is_compiled = any("Compiled" in call.name for call in step.calls)
    waits = [x for x in step.calls if Transfer.WAITS in x.transfer and x.phase in PASSES]
    sizes = {round(g.series["input_elements"] / g.steps) for g in facts.usual_groups}
    ways = []
    if has_room_for_a_larger_batch(facts):
        ways.append(f"a larger batch than {batch_size(facts):,}, for which there is room")
    if not waits and len(sizes) <= 2:  # An epoch's last batch may be smaller.
        ways.append('CUDA graphs, as with torch.compile(mode="reduce-overhead")')
    elif not is_compiled:
        ways.append("torch.compile, which fuses small operators")
    if not ways:
        obstacle = f"the wait {place_of(waits).words}" if waits else "inputs of varying shape"
        return f"CUDA graphs would launch them all at once, but for {obstacle}."
    return f"Try {', or '.join(ways)}."


def find(facts: Facts) -> Iterator[Claim]:
    if not facts.groups or not facts.knows_idleness:
        return
    step = facts.mean_step
    times = {phase: step.idle[phase] for phase in PASSES}
    detail = ""
    if timed_step(facts):
        calls = [call for call in step.calls if call.phase in PASSES]
        # Overheads count double: where launching is most of the host's time, it explains all the
        # idling.
        overheads = by_phase((call, 2 * call.overhead_ns) for call in calls)
        # Only autograd's engine runs between the nodes of a backward pass, so that is overhead too.
        work_ns = sum(call.host_work_ns for call in calls if call.phase is Phase.BACKWARD)
        overheads[Phase.BACKWARD] = max(overheads[Phase.BACKWARD], times[Phase.BACKWARD] - work_ns)
        times = {phase: min(ns, overheads.get(phase, 0)) for phase, ns in times.items()}
        count = sum(call.calls for call in calls if not call.is_node and not call.is_cpu_only)
        detail = f" A step calls {count:,.0f} operators."
    # A device that idles in communication waits for the host's launches, as in FSDP's hooks.
    times[Phase.COMMUNICATION] = step.idle[Phase.COMMUNICATION]
    if kernels := facts.kernels:
        detail += f" A kernel takes {format_duration(kernels.mean_ns)} on average."
    where = model_call(facts)
    yield Claim(
        "launch_bound",
        f"Launching the model's kernels{{called}} takes longer than running them, and the "
        f"{name_of(facts)} idled between them for {{cost}}.{detail}",
        _advise(facts, step),
        in_usual_steps(facts, times, DeviceState.IDLE),
        where=where,
        least_ns=least_ns(facts, _LEAST_SHARE),
        evidence={"called": f", {where.words}," if where.words else ""},
        device_state=DeviceState.IDLE,
    )


RULE = Rule(for_each_process(find), findings=["launch_bound"])
