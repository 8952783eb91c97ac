"""One operator or gradient takes much of each step, and does little arithmetic."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from recscope._analysis.claims import Claim, Side
from recscope._analysis.facts import Facts
from recscope._analysis.in_every_step import least_ns, place_of, shares_of, timed_step
from recscope._analysis.mean_step import SLICING, Call, MeanStep, by_phase
from recscope._analysis.sums import PASSES
from recscope._reading.phases import Phase
from recscope._reading.words import escape

_COPIES = {
    *("aten::copy_", "aten::clone", "aten::contiguous", "aten::to", "aten::_to_copy"),
    *("aten::cat", "aten::stack", "aten::repeat", "aten::repeat_interleave", "aten::reshape"),
}
_LEAST_ROWS_FOR_EACH_INDEX = 20
_LEAST_SHARE_OF_COPIES, _LEAST_SHARE_OF_ANY = 0.2, 0.35


def _claim(
    facts: Facts,
    kind: str,
    sentence: str,
    advice: str,
    calls: list[Call],
    share: float = 0.15,
    **evidence: str,
) -> Iterator[Claim]:
    if calls:
        times = by_phase((call, call.work_ns) for call in calls)
        yield Claim(
            kind,
            sentence,
            advice,
            shares_of(facts, times),
            max(times, key=times.__getitem__),
            place_of(call for call in calls if call.phase is not Phase.OPTIMIZER),
            least_ns=least_ns(facts, share),
            evidence=evidence,
            is_a_trade=True,
            side=Side.BUSY,
        )


def _is_under(call: Call, names: Iterable[str]) -> bool:
    return any(each.name in names for each in call.ancestors)


def _dense_gradients(facts: Facts, step: MeanStep) -> Iterator[Claim]:
    """Accumulating the gradient and updating the table go through all of it too."""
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
    # A table that is also the output's weight has a dense gradient anyway.
    products = {each.shape for call in step.calls if call.flops for each in call.tensors}
    shapes = {shape for shape in tables if products.isdisjoint([shape, shape[::-1]])}
    later = (
        x
        for x in step.calls
        if x.phase is not Phase.FORWARD and not _is_under(x, ["aten::embedding"])
    )
    passing = [x for x in later if any(each.shape in shapes for each in x.tensors)]
    yield from _claim(
        facts,
        "dense_gradient",
        "An embedding table of {rows} rows gets a dense gradient{mostly}, though a step uses few "
        "of them. With its update, that costs about {cost}.",
        "Make it with sparse=True, and update it with SGD or SparseAdam.",
        list(dict.fromkeys([*(call for shape in shapes for call in tables[shape]), *passing])),
        rows=f"{max(shapes, default=[0])[0]:,}",
    )


def _attention(facts: Facts, step: MeanStep) -> Iterator[Claim]:
    fallback = ["aten::_scaled_dot_product_attention_math"]
    makers = {call.parent for call in step.calls if call.name in fallback}
    calls = [x for x in step.calls if not x.flops and not makers.isdisjoint(x.ancestors)]
    yield from _claim(
        facts,
        "attention_fallback",
        "Attention runs on its fallback kernel{mostly}, which stores every score and costs "
        "about {cost}.",
        "A fused kernel needs tensors of four dimensions and a mask without gradients. On a CPU it "
        "also needs attention's dropout to be 0.",
        calls,
    )


def _others(facts: Facts, step: MeanStep) -> Iterator[Claim]:
    calls = [x for x in step.calls if x.phase in PASSES[:2] and not x.flops and not x.transfer]
    yield from _claim(
        facts,
        "slice_gradients",
        "The gradient of each slice fills a tensor as large as the whole{mostly}, which costs "
        "about {cost}.",
        "Take all the slices at once, with unbind() or split().",
        [call for call in calls if call.phase is Phase.BACKWARD and _is_under(call, SLICING)],
    )
    yield from _claim(
        facts,
        "copies",
        "Copying tensors costs about {cost}{mostly}.",
        "Keep them in one layout and dtype, and use views, expand() or a buffer that is made once.",
        [call for call in calls if call.name in _COPIES],
        _LEAST_SHARE_OF_COPIES,
    )
    multipliers = {each.name for call in step.calls if call.flops for each in call.ancestors}
    by_name = defaultdict(list)
    for call in calls:
        *_, first = call.ancestors
        # A region, such as a compiled graph, has kernels that no close-up sees.
        if "::" in first.name and not first.is_node and first.name not in multipliers:
            by_name[first.name].append(call)
    for name, same in by_name.items():
        yield from _claim(
            facts,
            "costly_operator",
            "{name} multiplies no matrices, and yet takes {cost}{mostly}.",
            "Run it on smaller tensors or less often, or let torch.compile fuse it.",
            same,
            _LEAST_SHARE_OF_ANY,
            name=escape(name),
        )


def find(facts: Facts) -> Iterator[Claim]:
    if step := timed_step(facts):
        yield from _dense_gradients(facts, step)
        yield from _attention(facts, step)
        yield from _others(facts, step)
