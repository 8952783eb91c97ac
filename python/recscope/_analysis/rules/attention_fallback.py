"""scaled_dot_product_attention falls back to its math kernel, in place of a fused one."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim
from recscope._analysis.close_ups.attribution import operator_opportunity, timed_step
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process


def find(facts: Facts) -> Iterator[Claim]:
    if not (step := timed_step(facts)):
        return
    fallback = ["aten::_scaled_dot_product_attention_math"]
    makers = {call.parent for call in step.calls if call.name in fallback}
    calls = [x for x in step.calls if not x.flops and not makers.isdisjoint(x.ancestors)]
    yield from operator_opportunity(
        facts,
        "attention_fallback",
        "Attention runs on its fallback kernel{mostly}, which stores every score and costs "
        "about {cost}.",
        "A fused kernel needs tensors of four dimensions and a mask without gradients. On a CPU it "
        "also needs attention's dropout to be 0.",
        calls,
    )


RULE = Rule(for_each_process(find), opportunities=["attention_fallback"])
