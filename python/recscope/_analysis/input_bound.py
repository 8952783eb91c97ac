"""The job waits for its data."""

from collections.abc import Iterator

from recscope._analysis.blame import Blame
from recscope._analysis.facts import MS, Facts, mean_of, steps_in, time_in
from recscope._analysis.loaders import loading_line
from recscope._reading.rows import Finding
from recscope._reading.steps import Phase

_LEAST_SHARE = 0.15
# Even a dataset of tensors takes a while to index and collate.
_LEAST_SHARE_IN_A_LIBRARY = 0.3
_LEAST_PER_STEP_NS = 2 * MS
_LEAST_COST_NS = 250 * MS


def _is_in_most_steps(facts: Facts) -> bool:
    """Slow workers deliver in bursts, so that of N of them only every Nth step waits."""
    usual = [profile for profile in facts.profiles if not profile.is_slow]
    if time_in(usual, [Phase.DATA]) >= _LEAST_SHARE * time_in(usual):
        return True
    # The fewest steps that hold most of the waiting.
    steps, left_ns = 0, 0.6 * time_in(facts.profiles, [Phase.DATA])
    for profile in sorted(facts.profiles, key=lambda each: -mean_of([each], [Phase.DATA])):
        steps += profile.steps * (left_ns > 0)
        left_ns -= profile.phases[Phase.DATA]
    return steps >= (0.03 if facts.workers.number else 0.2) * steps_in(facts.profiles)


def find(facts: Facts) -> Iterator[Finding]:
    for phase, what in ((Phase.DATA, "data"), (Phase.EVALUATION_DATA, "evaluation data")):
        waits = {
            (each.window, each.is_slow): each.phases[phase]
            for each in facts.profiles
            if phase is not Phase.DATA or not facts.is_rare_wait(each)  # That is a stall.
        }
        ns = sum(waits.values())
        least_ns = max(_LEAST_COST_NS, _LEAST_PER_STEP_NS * steps_in(facts.profiles))
        if ns < max(_LEAST_SHARE * facts.total_ns, least_ns):
            continue
        if phase is Phase.DATA and not _is_in_most_steps(facts):
            continue
        frame, has_workers = loading_line(facts, phase)
        if frame and frame.is_library and ns < _LEAST_SHARE_IN_A_LIBRARY * facts.total_ns:
            continue
        where = Blame(frame)
        step = facts.onset(lambda each: waits.get((each.window, each.is_slow), 0))  # noqa: B023
        since = f" since step {step:,}" if step else ""
        yield Finding(
            "input_bound",
            f"Waiting for {what}{since} cost {facts.describe_cost(ns)}{where.clause}.",
            "The DataLoader's workers cannot keep up: raise num_workers, or make that line cheaper."
            if has_workers
            else "The DataLoader has no workers: try num_workers=4, or make that line cheaper.",
            facts.cost(ns),
            phase.shown,
            location=where.location,
            step=step,
        )
