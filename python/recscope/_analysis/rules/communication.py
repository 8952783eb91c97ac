"""Every rank waits for the network, since no computing overlaps its communication. One cause has a
kind of its own: DDP reduces the gradients of every micro-batch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from recscope._analysis.claims import Claim, DeviceState, all_time_in
from recscope._analysis.close_ups.attribution import least_ns, model_call, place_of
from recscope._analysis.close_ups.mean_step import Call
from recscope._analysis.facts import ClaimedTime, Facts
from recscope._analysis.ranks.collectives import name_collective
from recscope._analysis.ranks.straggler_detection import least_wait_share
from recscope._analysis.rule import Rule
from recscope._analysis.rules import straggler
from recscope._analysis.steps.totals import time_in
from recscope._reading.formatting import escape, format_bytes
from recscope._reading.phases import Phase
from recscope._reading.snapshot import Snapshot

_LEAST_SHARE_ON_A_DEVICE, _LEAST_SHARE = 0.15, 0.3
_LEAST_SHARE_OF_REPEATS = 0.1


def _size(call: Call) -> float:
    """Return the bytes that a row sends in a step. An all-reduce sends all its tensors. The others
    list both inputs and outputs, so only their largest tensor counts."""
    sizes = [each.size for each in call.tensors]
    return call.calls * (sum(sizes) if "allreduce" in call.name else max(sizes, default=0))


def _advise(facts: Facts, name: str, by_name: Mapping[str, list[Call]]) -> str:
    """Advise on the collective `name`, which sends the most, leaving out what the job does
    already."""
    calls = by_name.get(name, [])
    is_float32 = any(x.tensors and x.tensors[0].dtype == "float32" for x in calls)
    advice = ["Send less, or less often."]
    if name == "all_reduce" and facts.steps.notes.settings.reduced_bytes:
        advice = ["Reduce less often, with a larger batch for each step."]
        if is_float32:
            advice.append("DDP's bf16_compress_hook halves what is sent.")
    elif name in ("all_gather", "reduce_scatter") and "reduce_scatter" in by_name:
        advice = ["Gather less often, with a larger batch for each step."]
        if any(x.phase is Phase.BACKWARD for x in by_name.get("all_gather", [])):
            advice.append("reshard_after_forward=False saves gathering twice, for memory.")
        if is_float32:
            advice.append("A mixed-precision policy with bfloat16 halves what is sent.")
    if facts.is_on_device:
        advice.append("NCCL_DEBUG=INFO shows whether the fastest link is in use.")
    return " ".join(advice)


def _in_each_micro_batch(facts: Facts, calls: list[Call], waits: ClaimedTime) -> Iterator[Claim]:
    gradients = facts.steps.notes.settings.reduced_bytes
    size = sum(_size(call) for call in calls if call.phase is not Phase.FORWARD)
    if gradients and (times := round(size / gradients)) > 1:
        yield Claim(
            "repeated_reduction",
            f"DDP reduces all gradients {times:,} times a step{{mostly}}, which cost {{cost}}.",
            "Run all but the last micro-batch of a step under model.no_sync().",
            {part: ns * (1 - 1 / times) for part, ns in waits.items()},
            Phase.COMMUNICATION,
            model_call(facts),
            least_ns=least_ns(facts, _LEAST_SHARE_OF_REPEATS),
            covers_callees=True,
        )


def _claims(snapshot: Snapshot, facts: Facts) -> Iterator[Claim]:
    """Claim the time for which even the last rank to arrive waits. On a CPU, communication competes
    with computing for the cores, so sending less is only an opportunity."""
    if not facts.groups or not straggler.judgement_of(snapshot).is_coupled:
        return
    # A device that idles during communication waits for the host, and not for the network.
    waits = all_time_in(facts.groups, [Phase.COMMUNICATION], DeviceState.BUSY)
    least_wait_ns = least_wait_share(snapshot.paces) * facts.total_ns
    share = min(least_wait_ns / max(time_in(facts.groups, [Phase.COMMUNICATION]), 1), 1)
    by_name = defaultdict(list)
    for call in facts.mean_step.calls:
        if call.name.startswith("c10d::"):
            by_name[name_collective(call.name)].append(call)
    yield from _in_each_micro_batch(facts, by_name.get("all_reduce", []), waits)
    name, calls = max(by_name.items(), key=lambda x: sum(map(_size, x[1])), default=("", []))
    size = format_bytes(round(sum(map(_size, calls))))
    yield Claim(
        "communication",
        "Communication that no computing hides cost {cost}{mostly}.{what}",
        _advise(facts, name, by_name),
        {part: ns * share for part, ns in waits.items()},
        Phase.COMMUNICATION,
        place_of(calls),
        least_ns=least_ns(facts, _LEAST_SHARE_ON_A_DEVICE if facts.is_on_device else _LEAST_SHARE),
        evidence={"what": f" A step has {size} in {escape(name)}." if calls else ""},
        is_opportunity=not facts.is_on_device,
        device_state=DeviceState.BUSY,
    )


def find(snapshot: Snapshot, examined: Sequence[Facts]) -> Iterator[tuple[Facts, Claim]]:
    """All ranks wait alike, so the first one stands for the job."""
    for claim in _claims(snapshot, examined[0]):
        yield examined[0], claim


RULE = Rule(find, findings=["repeated_reduction", "communication"], opportunities=["communication"])
