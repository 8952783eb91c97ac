"""Autograd graphs outlive their step, or are built and never used.

This rule also reports the claims of `memory_growth.py`, so that growth which graphs explain makes
one finding and not two.
"""

import itertools
from collections.abc import Iterator, Sequence

from recscope._analysis.blame import Blame, line_of_phase
from recscope._analysis.claims import Claim
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.rules import memory_growth
from recscope._analysis.steps.totals import mean_of, quantile
from recscope._reading.phases import Phase
from recscope._reading.steps import Group

_LEAST_GRAPHS = 100
_LEAST_EVALUATIONS = 10
_LEAST_TIMES_THE_CALLS = 5


def _rises(counts: Sequence[int]) -> bool:
    """Whether the number of live graphs rises in each step. It may fall once, as an epoch ends."""
    return sum(after <= before for before, after in itertools.pairwise(counts)) <= 1


def _running_total(facts: Facts) -> Blame:
    """Return a line outside the model that adds scalars, and whose gradient is never computed."""
    calls = facts.mean_step.calls
    used = {call.parent for call in calls if call.is_node}
    for call in calls:
        is_sum = call.name in ("aten::add", "aten::add_") and call.phase is Phase.FORWARD
        is_scalar = all(each.elements == 1 for each in call.tensors)
        if is_sum and is_scalar and not call.path and not call.parent and call not in used:
            return Blame(call.frame)
    return Blame()


def _kept_graphs(facts: Facts, growth: Claim | None) -> Iterator[Claim]:
    bursts = facts.steps.notes.graphs.bursts
    if len(bursts) < 2 or not all(map(_rises, bursts)):
        return
    gains = sorted(after - before for before, after in itertools.pairwise(bursts[-1]))
    steps = max(bursts[-1]) // max(gains[len(gains) // 2], 1)
    if steps >= _LEAST_GRAPHS or growth:
        where = _running_total(facts)
        yield Claim(
            "kept_graphs",
            f"The autograd graphs of at least {steps:,} steps are kept alive"
            + (f" by the sum {where.words}." if where.words else ".")
            + (f" {growth.sentence}" if growth else ""),
            "Add up or store loss.item() or loss.detach(), in place of a tensor that has a graph.",
            where=where,
        )


def _calls_in_training_mode(facts: Facts) -> dict[Group, int]:
    """Estimate the calls of an evaluation that leaves the model in training mode.

    The job counts such a call as `forward` and not as an unused graph, since a later backward pass
    might still use it. Its step gives it away: that has far more batches and calls than usual, but
    a backward pass of the usual length.
    """
    if not facts.trains or not facts.groups:
        return {}
    calls = quantile(facts.groups, lambda group: group.series["calls"])
    forward_ns = quantile(facts.groups, lambda group: group.phases[Phase.FORWARD])
    backward_ns = quantile(facts.groups, lambda group: group.phases[Phase.BACKWARD])
    return {
        group: round(group.series["calls"] - calls * group.steps)
        for group in facts.groups
        if group.series["calls"] >= _LEAST_TIMES_THE_CALLS * calls * group.steps > 0
        and mean_of([group], [Phase.FORWARD]) >= _LEAST_TIMES_THE_CALLS * forward_ns
        and mean_of([group], [Phase.BACKWARD]) < 2 * backward_ns
        and group.series["loads"] >= _LEAST_TIMES_THE_CALLS * group.steps
    }


def _unused_graphs(facts: Facts, growth: Claim | None) -> Iterator[Claim]:
    """Claim calls whose graphs no backward pass used. A job that never trains may want gradients
    for another purpose, so there its memory must grow too."""
    counts = {g: g.series["unused_graphs"] for g in facts.all_groups if g.series["unused_graphs"]}
    phase = Phase.EVALUATION if facts.trains and counts else Phase.FORWARD
    counts = counts or _calls_in_training_mode(facts)
    groups, count = list(counts), sum(counts.values())
    if count >= _LEAST_EVALUATIONS and (facts.trains or growth):
        yield Claim(
            "kept_graphs",
            f"{count:,} calls of the model have built autograd graphs that no backward pass has "
            "used. Each holds the activations for as long as its output lives."
            + (f" {growth.sentence}" if growth else ""),
            "Run them under torch.inference_mode() or torch.no_grad().",
            phase=phase,
            where=line_of_phase(facts, groups, phase),
        )


def find(facts: Facts) -> Iterator[Claim]:
    """Yield the claims of growing memory, or in their place one that names graphs as the cause."""
    growths = list(memory_growth.find(facts))
    # With --memory, a claim of growth names the line that allocates, and then it is the better one.
    growth = next((each for each in growths if not each.where.frame), None)
    causes = [*_kept_graphs(facts, growth), *_unused_graphs(facts, growth)]
    if any(each.where.frame for each in growths) or not causes:
        yield from growths
    else:
        yield causes[0]


RULE = Rule(for_each_process(find), findings=["kept_graphs", "memory_growth"])
