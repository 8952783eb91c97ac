"""Copying and converting tensors takes much of the forward and backward passes."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim
from recscope._analysis.close_ups.attribution import (
    operator_opportunity,
    timed_step,
    without_products,
)
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process

_COPIES = {
    *("aten::copy_", "aten::clone", "aten::contiguous", "aten::to", "aten::_to_copy"),
    *("aten::cat", "aten::stack", "aten::repeat", "aten::repeat_interleave", "aten::reshape"),
}
_LEAST_SHARE = 0.2


def find(facts: Facts) -> Iterator[Claim]:
    if not (step := timed_step(facts)):
        return
    yield from operator_opportunity(
        facts,
        "copies",
        "Copying tensors costs about {cost}{mostly}.",
        "Keep them in one layout and dtype, and use views, expand() or a buffer that is made once.",
        [call for call in without_products(step) if call.name in _COPIES],
        _LEAST_SHARE,
    )


RULE = Rule(for_each_process(find), opportunities=["copies"])
