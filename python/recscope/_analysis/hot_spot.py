"""A line that takes a large part of the usual steps, and is not the model's own computing."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from recscope._analysis.blame import Blame, own_frame
from recscope._analysis.facts import LEAST_WARM_UP, MS, Facts, in_parts, steps_in, time_in
from recscope._reading.rows import Finding
from recscope._reading.snapshot import ROOT
from recscope._reading.steps import Frame, Phase, Profile, Spot

_LEAST_SHARE = 0.1
# A framework's loop has overhead of its own, which shows beside a small model.
_LEAST_SHARE_IN_A_LIBRARY = 0.25
_LEAST_PER_STEP_NS = MS
_LEAST_COST_NS = 250 * MS
_PARTS = 10


def _line_of(facts: Facts, spot: Spot) -> Frame:
    """A line of the user's above the spot runs the whole loop, and so says nothing."""
    stack = facts.steps.stack(spot.frame)
    return own_frame(stack[len(facts.steps.stack(spot.call)) - 1 :]) or stack[-1]


def _is_passing(facts: Facts, usual: Sequence[Profile], spot: Spot, sampled_ns: float) -> bool:
    """Whether the line runs in at most half of the run."""
    own = own_frame(facts.steps.stack(spot.frame))

    @functools.cache
    def is_under_it(frame: int) -> bool:
        return own is not None and own.location in (f.location for f in facts.steps.stack(frame))

    def time_of(part: Sequence[Profile]) -> float:
        lines = facts.steps.break_down((profile, 1) for profile in part).lines
        return sum(
            line.ns for line in lines if line.phase == spot.phase and is_under_it(line.frame)
        )

    parts = in_parts(usual, _PARTS)
    times = list(map(time_of, parts))
    if 2 * sum(times) < sampled_ns:  # The windows keep only their largest lines.
        return False
    least_ns = sum(times) / steps_in(usual) / 4
    busy = [part for part, ns in zip(parts, times, strict=True) if ns >= least_ns * steps_in(part)]
    return 2 * len(busy) <= len(parts)


def find(facts: Facts) -> Iterator[Finding]:
    # With no backward pass to set them apart, any operator may be the model's. On a device, an
    # operator takes long when it waits for the work of others.
    counts_operators = time_in(facts.profiles, [Phase.BACKWARD]) > 0 and not facts.pulse.uses_device
    by_line = defaultdict(list)
    for spot in facts.steps.spots(counts_operators):
        by_line[_line_of(facts, spot)._replace(parent=0)].append(spot)
    least_ns = max(_LEAST_COST_NS, _LEAST_PER_STEP_NS * steps_in(facts.profiles))
    usual = [profile for profile in facts.profiles if not profile.is_slow]
    # After its first steps, the samples of a long warm-up count as usual.
    warming = [window.usual for window in facts.steps.windows[LEAST_WARM_UP : -len(facts.windows)]]
    for frame, spots in by_line.items():
        phase = Phase(spots[0].phase)
        sampled_ns = sum(spot.ns for spot in spots)
        # The slow steps run that line too.
        ns = (
            (sampled_ns - time_in(warming, [phase]))
            * steps_in(facts.profiles)
            / max(steps_in(usual), 1)
        )
        if facts.pulse.uses_device:  # Only while the device waited did it cost anything.
            ns = min(ns, time_in(facts.profiles, [phase]))
        share = _LEAST_SHARE_IN_A_LIBRARY if frame.is_library else _LEAST_SHARE
        if ns < max(share * facts.total_ns, least_ns):
            continue
        where = Blame(frame, facts.path_of(spots[0].node) if spots[0].node != ROOT else None)
        is_waiting = 2 * sum(spot.waiting_ns for spot in spots) > sampled_ns
        part = "outside the model's passes" if phase is Phase.OTHER else f"in {phase.shown}"
        is_passing = _is_passing(facts, usual, spots[0], sampled_ns)
        step = facts.onset_of(phase)
        who = (
            f"For a while from step {facts.number(step):,} on, steps"
            if is_passing
            else "Most steps"
        )
        yield Finding(
            "stall" if is_passing else "hot_spot",
            f"{who} {'wait' if is_waiting else 'spend time'} {where.words}, which cost "
            f"{facts.describe_cost(ns)} {part}.",
            "Do it less often, or move the wait to another thread."
            if is_waiting
            else "Do it less often, or make it cheaper.",
            facts.cost(ns),
            phase.shown,
            where.path,
            where.location,
            step=step,
        )
