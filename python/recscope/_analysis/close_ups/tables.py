"""The layers, the operators and the throughput of a process, as rows."""

from collections import defaultdict

from recscope._analysis.facts import Facts
from recscope._analysis.steps.totals import SECOND, groups_of, steps_in, time_in, total_of
from recscope._reading.rows import Layer, Operator


def layers_of(facts: Facts) -> list[Layer]:
    """Return the layers of a mean step, each after its parent."""
    layers = facts.mean_step.layers
    order = {path: i for i, path in enumerate(layers)}
    return [
        Layer(
            path,
            sums.module_class,
            round(sums.forward_ns),
            round(sums.backward_ns),
            None if sums.flops is None else round(sums.flops),
        )
        for path in sorted(layers, key=lambda x: [order[x[: i + 1]] for i in range(len(x))])
        if (sums := layers[path]).is_called
    ]


def operators_of(facts: Facts) -> list[Operator]:
    """Return the operators of a mean step, costliest first, each summed over the layers that call
    it."""
    groups = defaultdict(list)
    for call in facts.mean_step.calls:
        location = call.frame and call.frame.location
        groups[call.name, tuple(call.tensors), location].append(call)
    rows = [
        Operator(
            name,
            tuple(each.shape for each in tensors),
            tuple(each.dtype for each in tensors),
            round(sum(call.calls for call in calls), 2),
            round(sum(call.ns for call in calls)),
            round(sum(call.flops or 0 for call in calls)) or None,
            location,
        )
        for (name, tensors, location), calls in groups.items()
    ]
    return sorted(rows, key=lambda row: -row.ns)


def throughput_of(facts: Facts) -> dict[str, float]:
    """Return rates over the time in the steps after the warm-up."""
    groups = groups_of(facts.shown_windows)
    if not (seconds := time_in(groups) * facts.wall_share / SECOND):
        return {}
    steps, mean_step = steps_in(groups), facts.mean_step
    totals = {
        "steps_per_s": steps,
        "samples_per_s": facts.samples_in(groups),
        "tokens_per_s": total_of(groups, "tokens"),
        "flops_per_s": steps * mean_step.flops if mean_step.is_whole else 0,
    }
    return {name: total / seconds for name, total in totals.items() if total}
