"""A switch for debugging has been left on."""

from collections import Counter
from collections.abc import Iterator

from recscope._analysis.claims import Claim, DeviceState, all_time_in
from recscope._analysis.close_ups.attribution import in_usual_steps, least_ns, timed_step
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import PASSES, steps_in
from recscope._reading.phases import Phase
from recscope._reading.steps import Stage

_CHECKS = ("aten::isnan", "aten::_is_any_true", "aten::any", "aten::item")
_LEAST_SHARE = 0.05


def _anomaly_detection(facts: Facts) -> Claim:
    """Claim what anomaly detection adds: it formats a stack for each forward operator, and checks
    each gradient for NaN."""
    times: Counter[Phase] = Counter()
    for frame, phase, stage, _, ns in facts.steps.facts.samples():
        stack = facts.steps.stack(frame) if stage == Stage.STEPS else ()
        if any(each.module.endswith("traceback.py") for each in stack):
            times[Phase(phase)] += ns // steps_in(facts.groups)
    for call in step.calls if (step := timed_step(facts)) else ():
        if call.phase is Phase.BACKWARD and any(x.name in _CHECKS for x in call.ancestors):
            times[Phase.BACKWARD] += round(call.host_ns + call.lead_ns)
    return Claim(
        "debugging",
        "Autograd's anomaly detection is on, which cost {cost} or more.",
        "Remove set_detect_anomaly(True), or the trainer's detect_anomaly, once you have debugged.",
        in_usual_steps(facts, times, DeviceState.IDLE),
        least_ns=least_ns(facts, _LEAST_SHARE),
        device_state=DeviceState.IDLE,
    )


def find(facts: Facts) -> Iterator[Claim]:
    for name in facts.steps.notes.settings.switches if facts.groups else ():
        advice = f"Unset {name} once you have debugged."
        if name == "anomaly detection":
            yield _anomaly_detection(facts)
        elif name == "TORCH_DISTRIBUTED_DEBUG" and facts.rank is not None:
            yield Claim(
                "debugging", f"{name} is DETAIL, so the ranks check each collective.", advice
            )
        elif "CUDA" in name and facts.knows_idleness:
            yield Claim(
                "debugging",
                f"{name} is set, so the host keeps waiting for the GPU. That cost up to {{cost}}.",
                advice,
                all_time_in(facts.usual_groups, PASSES, DeviceState.IDLE),
                least_ns=least_ns(facts, _LEAST_SHARE),
                device_state=DeviceState.IDLE,
            )


RULE = Rule(for_each_process(find), findings=["debugging"])
