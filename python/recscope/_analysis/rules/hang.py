"""One process has stopped making progress. It is alive, or was until it was killed."""

from collections.abc import Iterator

from recscope._analysis.blame import Blame, own_frame
from recscope._analysis.claims import Claim
from recscope._analysis.facts import Facts
from recscope._analysis.hangs import progress, stuck_threads
from recscope._analysis.rule import Rule, for_each_process
from recscope._reading.formatting import format_duration
from recscope._reading.phases import Phase

ADVICE = "Look at what that line waits for. `recscope stacks` shows where every process is."


def find(facts: Facts) -> Iterator[Claim]:
    pulse, phase, step = facts.pulse, Phase(facts.pulse.phase), progress.open_step(facts)
    stuck = facts.steps.notes.stuck
    is_deadlock = (
        stuck is not None and stuck.ns >= progress.LEAST_NS and stuck_threads.is_deadlock(facts)
    )
    is_late = pulse.idle_ns >= progress.least_idle_ns(facts) and not facts.has_left_the_steps
    if facts.has_stopped or not (is_deadlock or is_late):
        return
    ns, frame = max(pulse.idle_ns, stuck.ns if stuck else 0), own_frame(facts.stuck_stack)
    if phase is Phase.DATA:
        frame = facts.workers.fetching or frame
    is_in_a_step = bool(facts.life.first_step_ns) and not facts.has_left_the_steps
    lasted = f"has made no progress for {format_duration(ns)}"
    when = "after its last step" if facts.steps.windows else "before its first step"
    more, cause, advice = stuck_threads.describe(facts)
    sentences = [
        f"Step {facts.number(step):,} {lasted}, in {phase.shown}."
        if is_in_a_step
        else f"The job {lasted}, {when}.",
        frame and f"{'It is' if pulse.stuck_frame else 'It was last seen'} {Blame(frame).words}.",
        "That is a deadlock: all its threads and children wait for each other."
        if is_deadlock
        else "",
        more,
    ]
    yield Claim(
        "hang",
        " ".join(each for each in sentences if each),
        advice or ADVICE,
        progress.open_time(facts),
        phase if is_in_a_step else None,
        Blame(cause or frame),
        step if is_in_a_step else None,
        cost_ns=ns,
    )


RULE = Rule(for_each_process(find), findings=["hang"])
