"""The backward pass of many slices fills a whole tensor for each of them."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim
from recscope._analysis.close_ups.attribution import (
    is_under,
    operator_opportunity,
    timed_step,
    without_products,
)
from recscope._analysis.close_ups.mean_step import SLICING
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._reading.phases import Phase


def find(facts: Facts) -> Iterator[Claim]:
    if not (step := timed_step(facts)):
        return
    yield from operator_opportunity(
        facts,
        "slice_gradients",
        "The gradient of each slice fills a tensor as large as the whole{mostly}, which costs "
        "about {cost}.",
        "Take all the slices at once, with unbind() or split().",
        [
            call
            for call in without_products(step)
            if call.phase is Phase.BACKWARD and is_under(call, SLICING)
        ],
    )


RULE = Rule(for_each_process(find), opportunities=["slice_gradients"])
