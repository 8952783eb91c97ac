"""A line that is not the model's own computing takes a large part of the job."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from recscope._analysis.blame import Blame, blame_lines, own_frame
from recscope._analysis.claims import Claim, DeviceState, all_time_in
from recscope._analysis.close_ups.attribution import in_usual_steps, least_ns, place_of, timed_step
from recscope._analysis.close_ups.mean_step import MeanStep, by_phase
from recscope._analysis.facts import LEAST_WARM_UP, Facts
from recscope._analysis.gpu import name_of
from recscope._analysis.outside_steps import least_outside_ns, own_work
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import (
    MS,
    OWN_WORK,
    PASSES,
    SECOND,
    groups_of,
    steps_in,
    time_in,
)
from recscope._reading.phases import Phase
from recscope._reading.snapshot import ROOT
from recscope._reading.steps import Frame, Group, Operators, Spot, Stage

_LEAST_SHARE = 0.1
# A framework's loop has overhead of its own, which shows beside a small model.
_LEAST_SHARE_IN_A_LIBRARY = 0.25
_LEAST_SHARE_OF_CPU_OPERATORS = 0.15
_LEAST_PER_STEP_NS = MS
_MOST = 0.7
_LEAST_COST_NS = 250 * MS


def least_hot_spot_ns(facts: Facts, share: float = _LEAST_SHARE) -> float:
    total_ns = facts.total_ns + sum(facts.outside.between.phases)
    # Beside a tiny model, any line has a large share, so it must also take some time in each step.
    per_step_ns = min(_LEAST_PER_STEP_NS * steps_in(facts.groups), max(_MOST * total_ns, SECOND))
    return max(share * total_ns, _LEAST_COST_NS, per_step_ns)


def has_all_passes(facts: Facts) -> bool:
    """Whether the phases cover all of the model's work. If they do not, an operator outside them
    may be part of the model, or of an update that is written by hand."""
    if facts.trains:
        return time_in(facts.groups, [Phase.OPTIMIZER]) > 0
    return 5 * time_in(facts.groups, PASSES) >= facts.total_ns


def _spots(facts: Facts, stage: Stage) -> list[Spot]:
    spare = Operators.ALL if has_all_passes(facts) else Operators.OF_LIBRARIES
    if facts.knows_idleness and stage is Stage.STEPS:
        return facts.steps.spots(Stage.DEVICE_IDLE, spare)
    # On a device, an operator may only be waiting for earlier kernels, so none is blamed.
    return facts.steps.spots(stage, Operators.NONE if facts.pulse.uses_device else spare)


def _line_of(facts: Facts, spot: Spot) -> Frame:
    """Return the user's innermost line within the spot's call, or else the library's. A line of the
    user's above that call runs the whole loop, and locates nothing."""
    stack = facts.steps.stack(spot.frame)
    return own_frame(stack[len(facts.steps.stack(spot.call)) - 1 :]) or stack[-1]


def _time_by_group(facts: Facts, spots: Sequence[Spot], ns: float) -> dict[Group, float]:
    """Divide the spots' `ns` among the groups of steps. A group keeps only its largest lines, so
    where those miss the spots, the time goes by the length of the phase."""
    phase = spots[0].phase
    calls = [facts.steps.stack(spot.call) for spot in spots]
    lines = {frame.location for frame in map(own_frame, calls) if frame}

    @functools.cache
    def is_under_them(frame: int) -> bool:
        return not lines.isdisjoint(each.location for each in facts.steps.stack(frame))

    def time_of(group: Group) -> float:
        own = facts.steps.break_down([(group, 1)]).lines
        return sum(x.ns for x in own if x.phase == phase and is_under_them(x.frame))

    groups = groups_of(facts.steps.windows[LEAST_WARM_UP:])
    weights = {group: time_of(group) for group in groups}
    if 2 * sum(weights.values()) < ns:
        weights = {group: group.costly_phases[phase] for group in groups}
    # A sample may stand for more time than its step took. The rest belongs to earlier steps.
    owed_ns = 0.0
    for group in reversed(groups):
        owed_ns += weights[group]
        weights[group] = min(owed_ns, group.costly_phases[phase])
        owed_ns -= weights[group]
    share = ns / max(sum(weights.values()) + owed_ns, 1)
    return {group: weights.get(group, 0) * share for group in facts.groups}


def _steps_spanned(facts: Facts, amounts: Mapping[Group, float], margin: float) -> range:
    """Return the steps over which the amounts lie, leaving out the share `margin` at each end."""
    groups = [group for group, ns in amounts.items() if ns]
    sums = list(itertools.accumulate(map(amounts.__getitem__, groups)))
    first, last = (
        facts.steps.windows[next(g for g, s in zip(groups, sums, strict=True) if s >= ns).place[0]]
        for ns in (margin * sums[-1], (1 - margin) * sums[-1])
    )
    return range(first.first_step, last.first_step + last.steps)


def _is_temporary(facts: Facts, amounts: Mapping[Group, float]) -> bool:
    """Whether the line is slow in less than half of the run, which makes it a stall. Stalled steps
    are left out if the usual steps have the line too."""
    usual = {group: amounts[group] for group in facts.usual_groups if amounts[group]}
    chosen = usual if 20 * sum(usual.values()) > sum(amounts.values()) else amounts
    return len(_steps_spanned(facts, chosen, 0.05)) <= 0.45 * steps_in(facts.groups)


def _claim(facts: Facts, stage: Stage, frame: Frame, spots: Sequence[Spot]) -> Iterator[Claim]:
    phase, ns = Phase(spots[0].phase), sum(spot.ns for spot in spots)
    least = least_hot_spot_ns(
        facts, _LEAST_SHARE_IN_A_LIBRARY if frame.is_library else _LEAST_SHARE
    )
    if ns < least:
        return
    amounts = (
        _time_by_group(facts, spots, ns) if stage is Stage.STEPS else {facts.outside.between: ns}
    )
    if not any(amounts.values()):
        return
    is_waiting = 2 * sum(spot.waiting_ns for spot in spots) > ns
    is_temporary = stage is Stage.STEPS and _is_temporary(facts, amounts)
    who = "For a while from {step} on, steps" if is_temporary else "Steps"
    part = "outside the model's passes" if phase is Phase.OTHER else "in {phase}"
    if stage is Stage.BETWEEN_STEPS:
        who, part = "Other parts of the job", "between the steps"
    yield Claim(
        "stall" if is_temporary else "hot_spot",
        f"{who} {'wait' if is_waiting else 'spend time'} {{place}}, which cost {{cost}} {part}.",
        "Do it less often, or move the wait to another thread."
        if is_waiting
        else "Do it less often, or make it cheaper.",
        {(group, phase): each for group, each in amounts.items()},
        phase,
        Blame(frame, facts.path_of(spots[0].node) if spots[0].node != ROOT else None),
        facts.onset(amounts),
        least,
        device_state=DeviceState.IDLE,
    )


def _in_steps(facts: Facts) -> Iterator[Claim]:
    for stage in (Stage.STEPS, Stage.BETWEEN_STEPS) if facts.groups else ():
        by_line = defaultdict(list)
        for spot in _spots(facts, stage):
            by_line[_line_of(facts, spot)._replace(parent=0)].append(spot)
        for frame, spots in by_line.items():
            yield from _claim(facts, stage, frame, spots)


def _cpu_operators(facts: Facts, step: MeanStep) -> Iterator[Claim]:
    """Claim the time for which the device idles while the passes compute on CPU tensors."""
    calls = [call for call in step.calls if call.phase in PASSES and call.is_cpu_only]
    if times := by_phase((call, call.host_work_ns) for call in calls):
        yield Claim(
            "hot_spot",
            f"The {name_of(facts)} idled while operators ran on the CPU, which cost "
            "{cost}{mostly}.",
            "Move those tensors to the GPU, or do that work in the DataLoader's workers.",
            in_usual_steps(facts, times, DeviceState.IDLE),
            max(times, key=times.__getitem__),
            place_of(calls, DeviceState.IDLE),
            least_ns=least_ns(facts, _LEAST_SHARE_OF_CPU_OPERATORS),
            device_state=DeviceState.IDLE,
        )


def _without_steps(facts: Facts) -> Iterator[Claim]:
    """For a job that ended with no steps. Any operator may be its real work, so only the time
    outside operators is claimed."""
    groups = [facts.outside.startup, facts.outside.tail]
    lines = own_work([line for group in groups for line in facts.outside.lines_of(group)])
    spare = sorted((x._replace(ns=x.ns - x.operator_ns) for x in lines), key=lambda x: -x.ns)
    where = blame_lines(facts, spare)
    here = (x for x in spare if where.location in [f.location for f in facts.steps.stack(x.frame)])
    share = sum(x.ns for x in here) / max(sum(x.ns for x in lines), 1)
    if where.frame:
        yield Claim(
            "hot_spot",
            "The job spends time {place}, which cost {cost} outside PyTorch's operators.",
            "Do it less often, or make it cheaper.",
            {part: ns * share for part, ns in all_time_in(groups, OWN_WORK).items()},
            where=where,
            least_ns=least_outside_ns(facts),
        )


def find(facts: Facts) -> Iterator[Claim]:
    yield from _in_steps(facts)
    if facts.knows_idleness and (step := timed_step(facts)):
        yield from _cpu_operators(facts, step)
    if not facts.steps.windows and facts.has_left_the_steps:
        yield from _without_steps(facts)


RULE = Rule(for_each_process(find), findings=["hot_spot", "stall"])
