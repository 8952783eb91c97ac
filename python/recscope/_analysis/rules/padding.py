"""Much of the model's input is padding."""

from collections.abc import Iterator

from recscope._analysis.claims import Claim, DeviceState
from recscope._analysis.close_ups.attribution import (
    in_usual_steps,
    least_ns,
    model_call,
    place_of,
    timed_step,
)
from recscope._analysis.close_ups.mean_step import Call, by_phase
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import FORWARD_AND_BACKWARD, PASSES

_LEAST_PADDING = 0.25
_PADDERS = ("aten::pad", "aten::pad_sequence", "aten::constant_pad_nd")


def _is_attention(call: Call) -> bool:
    return any(
        "scaled_dot_product" in each.name or each.name == "aten::bmm" for each in call.ancestors
    )


def _with_length(calls: list[Call], lengths: set[int]) -> list[Call]:
    """Return the calls on sequences of one of those lengths, with their callees and gradients."""

    def has_it(call: Call) -> bool:
        return any(len(x.shape) > 2 and not lengths.isdisjoint(x.shape[:-1]) for x in call.tensors)

    return [call for call in calls if any(map(has_it, call.ancestors))]


def find(facts: Facts) -> Iterator[Claim]:
    if not facts.groups:
        return
    step, close_ups = facts.mean_step, facts.steps.close_ups
    if not step.is_whole or not (tokens := sum(each.tokens for each in close_ups)):
        return
    padding = sum(each.padding for each in close_ups) / tokens
    # Spare padding is what even the longest sample of a batch has.
    spare = sum(each.spare_padding for each in close_ups) / tokens
    if padding < _LEAST_PADDING:
        return
    is_spare = spare >= _LEAST_PADDING
    left = 1 - (spare if is_spare else padding)
    # Only calls on the padded shape gain, since a model may pack or flatten its input. Attention
    # gains with the square of the length.
    calls = [call for call in step.calls if call.phase in FORWARD_AND_BACKWARD]
    padded = _with_length(calls, {each.padded_length for each in step.close_ups})
    gains = [(call, 1 - left ** (2 if _is_attention(call) else 1)) for call in padded]
    times = by_phase((call, call.work_ns * gain) for call, gain in gains)
    if not timed_step(facts):
        share = sum((call.flops or 0) * gain for call, gain in gains) / max(step.flops, 1)
        times = {phase: step.phases[phase] * share for phase in FORWARD_AND_BACKWARD}
    where = place_of(x for x in step.calls if x.name in _PADDERS and x.phase not in PASSES)
    yield Claim(
        "padding",
        "{share} of the tokens are padding{mostly}, which costs about {cost}.",
        "Pad each batch only to its longest sample."
        if is_spare
        else "Put samples of similar length into one batch, or pack them.",
        in_usual_steps(facts, times),
        where=where if where.frame else model_call(facts),
        least_ns=least_ns(facts),
        evidence={"share": f"{padding:.0%}"},
        is_opportunity=True,
        device_state=DeviceState.BUSY,
    )


RULE = Rule(for_each_process(find), opportunities=["padding"])
