"""What rules share to turn the operators of a mean step into a claim to the time of all steps."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from recscope._analysis.blame import Blame
from recscope._analysis.claims import Claim, DeviceState
from recscope._analysis.close_ups.mean_step import Call, MeanStep, by_phase
from recscope._analysis.facts import ClaimedTime, Facts
from recscope._analysis.steps.totals import FORWARD_AND_BACKWARD, MS
from recscope._reading.phases import Phase
from recscope._reading.steps import Frame

_LEAST_SHARE = 0.15
_LEAST_COST_NS = 100 * MS


def timed_step(facts: Facts) -> MeanStep | None:
    """Return the mean step if it is whole, and its operators' times are those of their work. On a
    device that was not timed, they only cover the launches."""
    is_timed = bool(facts.groups) and facts.pulse.uses_device == facts.mean_step.is_on_device
    return facts.mean_step if is_timed and facts.mean_step.is_whole else None


def least_ns(facts: Facts, share: float = _LEAST_SHARE) -> float:
    """Return the least cost that is worth a finding, as a share of the steps."""
    return max(share * facts.total_ns, _LEAST_COST_NS)


def in_usual_steps(
    facts: Facts, times: Mapping[Phase, float], device_state: DeviceState = DeviceState.BUSY
) -> ClaimedTime:
    """Scale the `times` of a mean step, by phase, up to a claim on all the usual steps."""
    step = facts.mean_step
    means = step.idle if device_state is DeviceState.IDLE and facts.knows_idleness else step.work
    return {
        (group, phase): device_state.time_in(group, phase) * min(ns / means[phase], 1)
        for phase, ns in times.items()
        if ns > 0 and means[phase]
        for group in facts.usual_groups
    }


def place_of(calls: Iterable[Call], device_state: DeviceState = DeviceState.BUSY) -> Blame:
    """Blame the line with the most time among the calls, and the deepest layer that holds all the
    calls of that line."""
    calls = [call for call in calls if call.frame]
    lines: Counter[Frame | None] = Counter()
    for call in calls:
        is_work = call.is_on_device and device_state is DeviceState.BUSY
        lines[call.frame] += 1 + round(call.ns if is_work else call.host_ns + call.lead_ns)
    if not lines:
        return Blame()
    ((frame, ns),) = lines.most_common(1)
    path = common_path([call for call in calls if call.frame == frame])
    return Blame(frame, path if len(path) > 1 else None, is_most=2 * ns > lines.total())


def common_path(calls: Sequence[Call]) -> tuple[str, ...]:
    """Return the path of the deepest layer that holds all the calls."""
    paths = [call.path for call in calls if call.path] or [()]
    first, last = min(paths), max(paths)
    same = [one == other for one, other in zip(first, last, strict=False)]
    return first[: same.index(False) if False in same else len(same)]


def model_call(facts: Facts) -> Blame:
    """Return the line that calls the costliest model."""
    models = [sums for path, sums in facts.mean_step.layers.items() if len(path) == 1]
    return Blame(max(models, key=lambda sums: sums.forward_ns).frame if models else None)


def operator_opportunity(
    facts: Facts,
    kind: str,
    sentence: str,
    advice: str,
    calls: list[Call],
    share: float = _LEAST_SHARE,
    **evidence: str,
) -> Iterator[Claim]:
    """Claim the work of the calls as an opportunity, if it is at least `share` of the steps."""
    if calls:
        times = by_phase((call, call.work_ns) for call in calls)
        yield Claim(
            kind,
            sentence,
            advice,
            in_usual_steps(facts, times),
            max(times, key=times.__getitem__),
            place_of(call for call in calls if call.phase is not Phase.OPTIMIZER),
            least_ns=least_ns(facts, share),
            evidence=evidence,
            is_opportunity=True,
            device_state=DeviceState.BUSY,
        )


def is_under(call: Call, names: Iterable[str]) -> bool:
    """Whether the call is one of those operators, ran inside one, or is the gradient of one."""
    return any(each.name in names for each in call.ancestors)


def without_products(step: MeanStep) -> list[Call]:
    """Return the forward and backward calls that are neither matrix products nor transfers."""
    return [
        x for x in step.calls if x.phase in FORWARD_AND_BACKWARD and not x.flops and not x.transfer
    ]
