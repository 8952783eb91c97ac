"""Where a process stopped making progress, and after how long that counts as a hang."""

import math

from recscope._analysis.facts import ClaimedTime, Facts
from recscope._analysis.steps.totals import SECOND
from recscope._reading.phases import Phase

LEAST_NS = 5 * SECOND
# The first step, a compilation and a first save have nothing to be compared with, so they get far
# longer.
_LEAST_WITHOUT_A_PEER_NS = 600 * SECOND


def least_idle_ns(facts: Facts) -> float:
    """Return how long the process may stay in its present phase before that is a hang."""
    phase, windows = Phase(facts.pulse.phase), facts.steps.windows
    has_peer = bool(windows) and phase is not Phase.COMPILE
    if phase is Phase.CHECKPOINT:
        has_peer = any(window.phases[phase] for window in windows)
    longest_ns = max((window.max_step_ns for window in windows[len(facts.warm_up) :]), default=0)
    least_ns = LEAST_NS if has_peer else _LEAST_WITHOUT_A_PEER_NS
    return max(least_ns, 10 * facts.typical_ns, 2 * longest_ns)


def open_step(facts: Facts) -> int:
    """Return the index of the open step. It comes from the recent steps, since a step enters the
    history only once its device has finished it."""
    return facts.steps.recent[-1].number + 1 if facts.steps.recent else 0


def open_time(facts: Facts) -> ClaimedTime:
    """Return all the time since the last step, which a hang claims so that no other rule does."""
    group = facts.outside.tail if facts.life.first_step_ns else facts.outside.startup
    return {(group, phase): math.inf for phase in Phase}
