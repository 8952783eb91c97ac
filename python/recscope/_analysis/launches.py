"""The device idles in the model's passes, since the host cannot give it work fast enough."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim, Side
from recscope._analysis.devices import name_of, used_bytes
from recscope._analysis.facts import Facts
from recscope._analysis.in_every_step import least_ns, model_call, place_of, shares_of, timed_step
from recscope._analysis.mean_step import MeanStep, by_phase
from recscope._analysis.sums import PASSES, total_of
from recscope._reading.close_ups import Transfer
from recscope._reading.phases import Phase
from recscope._reading.words import format_bytes, format_duration

_LEAST_SHARE = 0.25
_LEAST_SHARE_ON_THE_HOST = 0.15
_LEAST_GAIN_OF_A_BATCH = 0.1
_FACTOR = 4
_SHORTEST_KERNEL_NS = 5000  # One takes about so long for any small batch.


def _batch(facts: Facts) -> int:
    return round(facts.samples_in(facts.groups) / max(total_of(facts.groups, "calls"), 1))


def _has_room(facts: Facts) -> bool:
    """Whether a larger batch is sure to fit."""
    return _batch(facts) > 0 and 0 < _FACTOR * used_bytes(facts) < facts.accelerators.memory_bytes


def _advise(facts: Facts, step: MeanStep) -> str:
    if 2 * step.idle[Phase.OPTIMIZER] > sum(step.idle[phase] for phase in PASSES) and not any(
        "_fused_" in call.name for call in step.calls
    ):
        return "Most of them are the optimizer's: make it with fused=True."
    is_compiled = any("Compiled" in call.name for call in step.calls)
    waits = [x for x in step.calls if Transfer.WAITS in x.transfer and x.phase in PASSES]
    sizes = {round(g.series["input_elements"] / g.steps) for g in facts.usual_groups}
    ways = [f"a larger batch than {_batch(facts):,}, for which there is room"] * _has_room(facts)
    if not waits and len(sizes) <= 2:  # An epoch's last batch may be smaller.
        ways.append('CUDA graphs, as with torch.compile(mode="reduce-overhead")')
    elif not is_compiled:
        ways.append("torch.compile, which fuses small operators")
    if not ways:
        obstacle = f"the wait {place_of(waits).words}" if waits else "inputs of varying shape"
        return f"CUDA graphs would launch them all at once, but for {obstacle}."
    return f"Try {', or '.join(ways)}."


def _launching(facts: Facts, step: MeanStep) -> Iterator[Claim]:
    times = {phase: step.idle[phase] for phase in PASSES}
    detail = ""
    if timed_step(facts):
        calls = [call for call in step.calls if call.phase in PASSES]
        # Where launching is most of the host's time, it is all of the device's idling.
        overheads = by_phase((call, 2 * call.overhead_ns) for call in calls)
        # Between the nodes of a backward pass, only autograd's engine runs.
        work_ns = sum(call.host_work_ns for call in calls if call.phase is Phase.BACKWARD)
        overheads[Phase.BACKWARD] = max(overheads[Phase.BACKWARD], times[Phase.BACKWARD] - work_ns)
        times = {phase: min(ns, overheads.get(phase, 0)) for phase, ns in times.items()}
        count = sum(call.calls for call in calls if not call.is_node and not call.is_the_hosts)
        detail = f" A step calls {count:,.0f} operators."
    times[Phase.COMMUNICATION] = step.idle[Phase.COMMUNICATION]  # As in FSDP's hooks.
    if kernels := facts.kernels:
        detail += f" A kernel takes {format_duration(kernels.mean_ns)} on average."
    yield Claim(
        "launch_bound",
        f"Launching the model's kernels{{called}} takes longer than running them, and the "
        f"{name_of(facts)} idled between them for {{cost}}.{detail}",
        _advise(facts, step),
        shares_of(facts, times, Side.IDLE),
        where=(where := model_call(facts)),
        least_ns=least_ns(facts, _LEAST_SHARE),
        evidence={"called": f", {where.words}," if where.words else ""},
        side=Side.IDLE,
    )


def _on_the_host(facts: Facts, step: MeanStep) -> Iterator[Claim]:
    calls = [call for call in step.calls if call.phase in PASSES and call.is_the_hosts]
    if times := by_phase((call, call.host_work_ns) for call in calls):
        yield Claim(
            "hot_spot",
            f"The {name_of(facts)} idled while operators ran on the CPU, which cost "
            "{cost}{mostly}.",
            "Move those tensors to the GPU, or do that work in the DataLoader's workers.",
            shares_of(facts, times, Side.IDLE),
            max(times, key=times.__getitem__),
            place_of(calls, Side.IDLE),
            least_ns=least_ns(facts, _LEAST_SHARE_ON_THE_HOST),
            side=Side.IDLE,
        )


def _small_batch(facts: Facts, step: MeanStep) -> Iterator[Claim]:
    """An update of the weights and the shortest kernels take as long for any batch."""
    calls = [call for call in step.calls if call.phase in PASSES[:2]]
    fixed = by_phase((call, min(call.ns, call.calls * _SHORTEST_KERNEL_NS)) for call in calls)
    fixed[Phase.OPTIMIZER] = step.work[Phase.OPTIMIZER]
    busy = shares_of(facts, {phase: ns * (1 - 1 / _FACTOR) for phase, ns in fixed.items()})
    sizes = used_bytes(facts), facts.accelerators.memory_bytes
    yield Claim(
        "small_batch",
        "The job uses {used} of the GPU's {memory}, and work that takes as long for any batch "
        "costs about {cost}.",
        f"Give the model a larger batch, such as {_FACTOR * _batch(facts):,} samples at a time in "
        f"place of {_batch(facts):,}.",
        busy,
        where=model_call(facts),
        least_ns=least_ns(facts, _LEAST_GAIN_OF_A_BATCH),
        evidence=dict(zip(("used", "memory"), map(format_bytes, sizes), strict=True)),
        is_a_trade=True,
        side=Side.BUSY,
    )


def find(facts: Facts) -> Iterator[Claim]:
    if not facts.groups or not facts.knows_idleness:
        return
    if step := timed_step(facts):
        yield from _on_the_host(facts, step)
    yield from _launching(facts, facts.mean_step)
    if step and _has_room(facts):
        yield from _small_batch(facts, step)
