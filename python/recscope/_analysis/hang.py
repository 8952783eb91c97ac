"""A process that is alive, or was until it was killed, has stopped stepping."""

import math
from collections.abc import Iterator

from recscope._analysis import waits
from recscope._analysis.blame import Blame, own_frame
from recscope._analysis.claims import Claim
from recscope._analysis.facts import Facts, Shares
from recscope._analysis.sums import SECOND
from recscope._reading.phases import Phase
from recscope._reading.words import format_duration

LEAST_NS = 5 * SECOND
# The first step, and any that compiles or saves, has nothing to be compared with.
_LEAST_WITHOUT_A_PEER_NS = 600 * SECOND
ADVICE = "Look at what that line waits for. `recscope stacks` shows where every process is."


def least_idle_ns(facts: Facts) -> float:
    """Return for how long its present phase may last before that is a hang."""
    phase, windows = Phase(facts.pulse.phase), facts.steps.windows
    has_peer = bool(windows) and phase is not Phase.COMPILE
    if phase is Phase.CHECKPOINT:
        has_peer = any(window.phases[phase] for window in windows)
    longest_ns = max((window.max_step_ns for window in windows[len(facts.warm_up) :]), default=0)
    least_ns = LEAST_NS if has_peer else _LEAST_WITHOUT_A_PEER_NS
    return max(least_ns, 10 * facts.typical_ns, 2 * longest_ns)


def open_step(facts: Facts) -> int:
    """A step is in the history only once its device has finished it."""
    return facts.steps.recent[-1].number + 1 if facts.steps.recent else 0


def open_time(facts: Facts) -> Shares:
    """Return the time since the last step, which a hang leaves to no other claim."""
    group = facts.outside.tail if facts.life.first_step_ns else facts.outside.startup
    return {(group, phase): math.inf for phase in Phase}


def find(facts: Facts) -> Iterator[Claim]:
    pulse, phase, step = facts.pulse, Phase(facts.pulse.phase), open_step(facts)
    stuck = facts.steps.notes.stuck
    is_deadlock = stuck is not None and stuck.ns >= LEAST_NS and waits.is_deadlock(facts)
    is_late = pulse.idle_ns >= least_idle_ns(facts) and not facts.has_left_the_steps
    if facts.has_stopped or not (is_deadlock or is_late):
        return
    ns, frame = max(pulse.idle_ns, stuck.ns if stuck else 0), own_frame(facts.stuck_stack)
    if phase is Phase.DATA:
        frame = facts.workers.fetching or frame
    is_in_a_step = bool(facts.life.first_step_ns) and not facts.has_left_the_steps
    lasted = f"has made no progress for {format_duration(ns)}"
    when = "after its last step" if facts.steps.windows else "before its first step"
    more, cause, advice = waits.describe(facts)
    sentences = [
        f"Step {facts.number(step):,} {lasted}, in {phase.shown}."
        if is_in_a_step
        else f"The job {lasted}, {when}.",
        frame and f"{'It is' if pulse.stuck_frame else 'It was last seen'} {Blame(frame).words}.",
        "That is a deadlock: all its threads and children wait for each other." * is_deadlock,
        more,
    ]
    yield Claim(
        "hang",
        " ".join(each for each in sentences if each),
        advice or ADVICE,
        open_time(facts),
        phase if is_in_a_step else None,
        Blame(cause or frame),
        step if is_in_a_step else None,
        cost_ns=ns,
    )
