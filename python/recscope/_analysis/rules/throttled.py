"""The device has lowered its clock, for its heat or its power."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim, DeviceState, all_time_in, by_group
from recscope._analysis.close_ups.attribution import least_ns
from recscope._analysis.facts import ClaimedTime, Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import share_by_group
from recscope._reading.phases import Phase
from recscope._reading.steps import Group

# NVML's reasons for throttling, as bits, each with its cause and advice. The hardware's general bit
# 0x08 comes with a more specific one, so the order matters.
_REASONS = {
    0x20 | 0x40: ("its temperature", "Have its cooling looked at, or use another GPU."),
    0x80 | 0x08: ("its power supply or its temperature", "Have the host looked at."),
    0x04: ("its limit on power", "Raise that limit if you may: see nvidia-smi -q -d POWER."),
}
_POWER_LIMIT = 0x04
_LEAST_SHARE = 0.1
# A busy GPU normally reaches its limit on power, and then runs up to a third below its top clock.
_LEAST_SHARE_FOR_POWER = 0.4


def _lost_time(groups: list[Group]) -> ClaimedTime:
    claimed: dict[tuple[Group, Phase], float] = {}
    for group, share in share_by_group(groups, "device_throttled_ns"):
        claimed |= {
            part: ns * share
            for part, ns in all_time_in([group], device_state=DeviceState.BUSY).items()
        }
    return {part: ns for part, ns in claimed.items() if part[1] is not Phase.COMMUNICATION}


def find(facts: Facts) -> Iterator[Claim]:
    slowed = [group for group in facts.groups if group.series["device_throttle_reasons"]]
    if not slowed:
        return
    worst = min(slowed, key=lambda group: group.series["device_clock_mhz"])
    reasons, claimed = worst.series["device_throttle_reasons"], _lost_time(facts.groups)
    cause, advice = next(words for bits, words in _REASONS.items() if bits & reasons)
    yield Claim(
        "throttled",
        f"The GPU was slowed to {worst.series['device_clock_mhz']:,} MHz by {cause}{{since}}, "
        "which cost up to {cost}.",
        advice,
        claimed,
        step=facts.onset(by_group(claimed)),
        least_ns=least_ns(
            facts, _LEAST_SHARE_FOR_POWER if reasons == _POWER_LIMIT else _LEAST_SHARE
        ),
        device_state=DeviceState.BUSY,
    )


RULE = Rule(for_each_process(find), findings=["throttled"])
