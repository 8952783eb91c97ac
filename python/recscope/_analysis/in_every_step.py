"""What the rules share that explain a part of each step by its close-ups."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from recscope._analysis.blame import Blame
from recscope._analysis.claims import Side
from recscope._analysis.facts import Facts, Shares
from recscope._analysis.mean_step import Call, MeanStep
from recscope._analysis.sums import MS
from recscope._reading.phases import Phase
from recscope._reading.steps import Frame

_LEAST_SHARE = 0.15
_LEAST_COST_NS = 100 * MS


def timed_step(facts: Facts) -> MeanStep | None:
    """Return the mean step if the times of its operators are those of their work. On a device that
    was not timed, they are only those of launching it."""
    is_timed = bool(facts.groups) and facts.pulse.uses_device == facts.mean_step.is_on_device
    return facts.mean_step if is_timed and facts.mean_step.is_whole else None


def least_ns(facts: Facts, share: float = _LEAST_SHARE) -> float:
    return max(share * facts.total_ns, _LEAST_COST_NS)


def shares_of(facts: Facts, times: Mapping[Phase, float], side: Side = Side.BUSY) -> Shares:
    """Return what all usual steps have of these times of a mean step."""
    step = facts.mean_step
    means = step.idle if side is Side.IDLE and facts.knows_idleness else step.work
    return {
        (group, phase): side.time_in(group, phase) * min(ns / means[phase], 1)
        for phase, ns in times.items()
        if ns > 0 and means[phase]
        for group in facts.usual_groups
    }


def place_of(calls: Iterable[Call], side: Side = Side.BUSY) -> Blame:
    """Return the line with most of their time, and the deepest layer that has all of that."""
    calls = [call for call in calls if call.frame]
    lines: Counter[Frame | None] = Counter()
    for call in calls:
        is_work = call.is_on_device and side is Side.BUSY
        lines[call.frame] += 1 + round(call.ns if is_work else call.host_ns + call.lead_ns)
    if not lines:
        return Blame()
    ((frame, ns),) = lines.most_common(1)
    path = common_path([call for call in calls if call.frame == frame])
    return Blame(frame, path if len(path) > 1 else None, is_most=2 * ns > lines.total())


def common_path(calls: Sequence[Call]) -> tuple[str, ...]:
    paths = [call.path for call in calls if call.path] or [()]
    first, last = min(paths), max(paths)
    same = [one == other for one, other in zip(first, last, strict=False)]
    return first[: same.index(False) if False in same else len(same)]


def model_call(facts: Facts) -> Blame:
    """Return the line that calls the costliest model."""
    models = [sums for path, sums in facts.mean_step.layers.items() if len(path) == 1]
    return Blame(max(models, key=lambda sums: sums.forward_ns).frame if models else None)
