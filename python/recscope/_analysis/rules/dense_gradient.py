"""A large embedding table gets a dense gradient, though a step uses few of its rows."""

from collections import defaultdict
from collections.abc import Iterator

from recscope._analysis.claims import Claim
from recscope._analysis.close_ups.attribution import (
    is_under,
    operator_opportunity,
    timed_step,
)
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._reading.phases import Phase

_LEAST_ROWS_FOR_EACH_INDEX = 20


def find(facts: Facts) -> Iterator[Claim]:
    """Claim the table's gradient, and the later operators on tensors of its shape, since
    accumulating and updating go through the whole table too."""
    if not (step := timed_step(facts)):
        return
    tables = defaultdict(list)
    for call in step.calls:
        if call.phase is Phase.BACKWARD and not call.is_node and "_sparse" not in call.name:
            *_, lookup = call.ancestors
            if (
                lookup.name in ("aten::embedding", "aten::embedding_bag")
                and len(lookup.tensors) > 1
            ):
                table, indices = lookup.tensors[:2]
                if table.shape[0] >= _LEAST_ROWS_FOR_EACH_INDEX * indices.elements:
                    tables[table.shape].append(call)
    # A table that is tied to the output layer's weight has a dense gradient anyway.
    products = {each.shape for call in step.calls if call.flops for each in call.tensors}
    shapes = {shape for shape in tables if products.isdisjoint([shape, shape[::-1]])}
    later = (
        x
        for x in step.calls
        if x.phase is not Phase.FORWARD and not is_under(x, ["aten::embedding"])
    )
    passing = [x for x in later if any(each.shape in shapes for each in x.tensors)]
    yield from operator_opportunity(
        facts,
        "dense_gradient",
        "An embedding table of {rows} rows gets a dense gradient{mostly}, though a step uses few "
        "of them. With its update, that costs about {cost}.",
        "Make it with sparse=True, and update it with SGD or SparseAdam.",
        list(dict.fromkeys([*(call for shape in shapes for call in tables[shape]), *passing])),
        rows=f"{max(shapes, default=[0])[0]:,}",
    )


RULE = Rule(for_each_process(find), opportunities=["dense_gradient"])
