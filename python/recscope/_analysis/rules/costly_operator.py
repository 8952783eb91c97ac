"""One operator that is no matrix product takes much of each step, with its gradient."""

from collections import defaultdict
from collections.abc import Iterator

from recscope._analysis.claims import Claim
from recscope._analysis.close_ups.attribution import (
    operator_opportunity,
    timed_step,
    without_products,
)
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._reading.formatting import escape

_LEAST_SHARE = 0.35


def find(facts: Facts) -> Iterator[Claim]:
    if not (step := timed_step(facts)):
        return
    calls = without_products(step)
    multipliers = {each.name for call in step.calls if call.flops for each in call.ancestors}
    by_name = defaultdict(list)
    for call in calls:
        *_, first = call.ancestors
        # A name without "::" is a region, such as a compiled graph, whose kernels are unknown.
        if "::" in first.name and not first.is_node and first.name not in multipliers:
            by_name[first.name].append(call)
    for name, same in by_name.items():
        yield from operator_opportunity(
            facts,
            "costly_operator",
            "{name} multiplies no matrices, and yet takes {cost}{mostly}.",
            "Run it on smaller tensors or less often, or let torch.compile fuse it.",
            same,
            _LEAST_SHARE,
            name=escape(name),
        )


RULE = Rule(for_each_process(find), opportunities=["costly_operator"])
