"""The job waits for its data."""

from collections.abc import Iterator

from recscope._analysis.facts import MS, Facts, mean_of, steps_in, time_in
from recscope._analysis.loaders import Loader, loading_line
from recscope._reading.rows import Finding
from recscope._reading.steps import Phase

_LEAST_SHARE = 0.15
# Even a dataset of tensors takes a while to index and collate.
_LEAST_SHARE_IN_A_LIBRARY = 0.3
_LEAST_PER_STEP_NS = 2 * MS
_LEAST_COST_NS = 250 * MS

_ADVICE = {
    Loader.JOB: "The DataLoader has no workers: try num_workers=4, or make that line cheaper.",
    Loader.WORKERS: "The DataLoader's workers cannot keep up: raise num_workers, or make that line "
    "cheaper.",
    Loader.SAMPLER: "Workers do not run the sampler: make that line cheaper, or choose the batches "
    "in advance.",
}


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
        where, loader = loading_line(facts, phase)
        is_in_a_library = where.frame is not None and where.frame.is_library
        if is_in_a_library and ns < _LEAST_SHARE_IN_A_LIBRARY * facts.total_ns:
            continue
        step = facts.onset(lambda each: waits.get((each.window, each.is_slow), 0))  # noqa: B023
        since = facts.describe_onset(step)
        yield Finding(
            "input_bound",
            f"Waiting for {what}{since} cost {facts.describe_cost(ns)}{where.clause}.",
            _ADVICE[loader],
            facts.cost(ns),
            phase.shown,
            location=where.location,
            step=step,
        )
