"""The device spends much of each step on work outside the model's passes."""

from collections import defaultdict
from collections.abc import Iterator

from recscope._analysis.claims import Claim, DeviceState
from recscope._analysis.close_ups.attribution import in_usual_steps, least_ns, place_of, timed_step
from recscope._analysis.close_ups.mean_step import by_phase
from recscope._analysis.facts import Facts
from recscope._analysis.gpu import name_of
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.rules.hot_spot import has_all_passes
from recscope._reading.formatting import escape
from recscope._reading.phases import Phase

_LEAST_SHARE = 0.15


def find(facts: Facts) -> Iterator[Claim]:
    if not (step := timed_step(facts)) or not step.is_on_device or not has_all_passes(facts):
        return
    by_line = defaultdict(list)
    for call in step.calls:
        if call.phase is Phase.OTHER and call.frame and not call.transfer:
            by_line[call.frame].append(call)
    for calls in by_line.values():
        largest = max(calls, key=lambda call: call.ns)
        what = f"by {escape(largest.name)}" if "::" in largest.name else "just before the operator"
        yield Claim(
            "device_work",
            f"Work on the {name_of(facts)} outside the model's passes cost {{cost}}. It is "
            "launched {what} {place}.",
            "Do it less often, or on less data.",
            in_usual_steps(facts, by_phase((call, call.ns) for call in calls)),
            Phase.OTHER,
            place_of(calls),
            least_ns=least_ns(facts, _LEAST_SHARE),
            evidence={"what": what},
            device_state=DeviceState.BUSY,
        )


RULE = Rule(for_each_process(find), findings=["device_work"])
