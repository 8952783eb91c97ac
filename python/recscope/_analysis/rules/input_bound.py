"""The job waits for its data."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim, all_time_in, by_group
from recscope._analysis.facts import Facts
from recscope._analysis.loaders.advice import advise
from recscope._analysis.loaders.fetches import collecting_ns, loading_line
from recscope._analysis.outside_steps import least_outside_ns
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import MS, mean_of, steps_in, time_in
from recscope._reading.phases import Phase
from recscope._reading.steps import Group

_LEAST_SHARE = 0.15
# Even a dataset of tensors takes a while to index and collate.
_LEAST_SHARE_IN_A_LIBRARY = 0.3
_LEAST_PER_STEP_NS = 2 * MS
_LEAST_COST_NS = 250 * MS
_NAMES = {Phase.DATA: "data", Phase.EVALUATION_DATA: "evaluation data"}


def _is_in_most_steps(facts: Facts) -> bool:
    """Whether the waits recur, and are not a few stalls. N slow workers deliver in bursts, so that
    only every Nth step waits, and with workers fewer steps are enough."""
    usual = [*facts.usual_groups, facts.outside.between]
    if time_in(usual, [Phase.DATA]) >= _LEAST_SHARE * time_in(usual):
        return True
    # Count the fewest steps that hold most of the waiting.
    steps, left_ns = 0, 0.6 * time_in(facts.groups, [Phase.DATA])
    for group in sorted(facts.groups, key=lambda each: -mean_of([each], [Phase.DATA])):
        if left_ns <= 0:
            break
        steps += group.steps
        left_ns -= group.phases[Phase.DATA]
    return steps >= (0.03 if facts.workers.number else 0.2) * steps_in(facts.groups)


def _waiting(facts: Facts, phase: Phase) -> list[Group]:
    """Return the groups whose waits to claim. A wait that is far longer than a burst of slow
    workers explains is left to the rule `stall`."""
    if phase is Phase.EVALUATION_DATA:
        return [*facts.groups, facts.outside.between, facts.outside.tail]
    longest_ns = 20 * mean_of(facts.groups, [phase])
    groups = [group for group in facts.groups if mean_of([group], [phase]) <= longest_ns]
    return [*groups, facts.outside.between] if groups and _is_in_most_steps(facts) else []


def find(facts: Facts) -> Iterator[Claim]:
    waits = {phase: _waiting(facts, phase) for phase in _NAMES}
    both_ns = sum(time_in(groups, [phase]) for phase, groups in waits.items())
    for phase, groups in waits.items():
        claimed, what = all_time_in(groups, [phase]), _NAMES[phase]
        # Waits for training data and for evaluation data add up, so each needs only its part of the
        # threshold.
        part = max(time_in(groups, [phase]) / max(both_ns, 1), 1 / 2)
        total_ns = facts.total_ns + time_in(group for group in groups if not group.steps)
        floor_ns: float = max(_LEAST_COST_NS, _LEAST_PER_STEP_NS * steps_in(facts.groups))
        if not any(group.steps for group in by_group(claimed)):
            floor_ns = least_outside_ns(facts)
        if sum(claimed.values()) < part * max(_LEAST_SHARE * total_ns, floor_ns):
            continue
        where, loader = loading_line(facts, phase)
        share = (
            _LEAST_SHARE_IN_A_LIBRARY if where.frame and where.frame.is_library else _LEAST_SHARE
        )
        least_ns = part * max(share * total_ns, floor_ns)
        # The loader's collections count toward the threshold, but the rule `gc` claims their time.
        least_ns = max(least_ns - collecting_ns(facts, groups, phase), least_ns / 2)
        yield Claim(
            "input_bound",
            f"Waiting for {what}{{since}} cost {{cost}}{{mostly}}.",
            advise(facts, phase, loader),
            claimed,
            phase,
            where,
            facts.onset(by_group(claimed)),
            least_ns,
        )


RULE = Rule(for_each_process(find), findings=["input_bound"])
