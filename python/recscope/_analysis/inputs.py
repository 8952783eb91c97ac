"""The model is given tokens that it need not compute: padding, or those of its last call."""

import statistics
from collections.abc import Iterator

from recscope._analysis.claims import Claim, Side
from recscope._analysis.facts import Facts
from recscope._analysis.in_every_step import least_ns, model_call, place_of, shares_of, timed_step
from recscope._analysis.mean_step import Call, by_phase
from recscope._analysis.sums import PASSES, steps_in, time_in, total_of
from recscope._reading.phases import Phase

_LEAST_PADDING = 0.25
_PADDERS = ("aten::pad", "aten::pad_sequence", "aten::constant_pad_nd")


def _is_attention(call: Call) -> bool:
    return any(
        "scaled_dot_product" in each.name or each.name == "aten::bmm" for each in call.ancestors
    )


def _with_length(calls: list[Call], lengths: set[int]) -> list[Call]:
    """Return those that work on sequences of such a length, with their products and gradients."""

    def has_it(call: Call) -> bool:
        return any(len(x.shape) > 2 and not lengths.isdisjoint(x.shape[:-1]) for x in call.tensors)

    return [call for call in calls if any(map(has_it, call.ancestors))]


def _padding(facts: Facts) -> Iterator[Claim]:
    step, close_ups = facts.mean_step, facts.steps.close_ups
    if not step.is_whole or not (tokens := sum(each.tokens for each in close_ups)):
        return
    padding = sum(each.padding for each in close_ups) / tokens
    spare = sum(each.spare_padding for each in close_ups) / tokens
    if padding < _LEAST_PADDING:
        return
    is_spare = spare >= _LEAST_PADDING
    left = 1 - (spare if is_spare else padding)
    # A model may pack its input, or flatten it. Attention goes with the square of the length.
    calls = [call for call in step.calls if call.phase in PASSES[:2]]
    padded = _with_length(calls, {each.padded_length for each in step.close_ups})
    gains = [(call, 1 - left ** (1 + _is_attention(call))) for call in padded]
    times = by_phase((call, call.work_ns * gain) for call, gain in gains)
    if not timed_step(facts):
        share = sum((call.flops or 0) * gain for call, gain in gains) / max(step.flops, 1)
        times = {phase: step.phases[phase] * share for phase in PASSES[:2]}
    where = place_of(x for x in step.calls if x.name in _PADDERS and x.phase not in PASSES)
    yield Claim(
        "padding",
        "{share} of the tokens are padding{mostly}, which costs about {cost}.",
        "Pad each batch only to its longest sample."
        if is_spare
        else "Put samples of similar length into one batch, or pack them.",
        shares_of(facts, times),
        where=where if where.frame else model_call(facts),
        least_ns=least_ns(facts),
        evidence={"share": f"{padding:.0%}"},
        is_a_trade=True,
        side=Side.BUSY,
    )


def _shortest_call_ns(facts: Facts) -> float:
    """Return what a call would take with one new token: where the line through the calls' lengths
    and times begins."""
    groups = [group for group in facts.groups if group.series["calls"]]
    lengths = [group.series["tokens"] / group.series["calls"] for group in groups]
    times = [group.phases[Phase.FORWARD] / group.series["calls"] for group in groups]
    if max(lengths) < 1.5 * min(lengths):
        overhead_ns = sum(call.overhead_ns for call in facts.mean_step.calls)
        return overhead_ns * steps_in(groups) / total_of(groups, "calls")
    median = statistics.median(lengths)
    shorter = [(x, y) for x, y in zip(lengths, times, strict=True) if x <= median]
    if len({x for x, _ in shorter}) < 2:
        return min(times)
    _, intercept = statistics.linear_regression(*zip(*shorter, strict=True))
    return max(min(intercept, min(times)), min(times) / 4)


def _no_cache(facts: Facts) -> Iterator[Claim]:
    tokens, repeated = (total_of(facts.groups, name) for name in ("tokens", "repeated_tokens"))
    if facts.trains or 3 * repeated <= tokens:
        return
    least, forward_ns = _shortest_call_ns(facts), time_in(facts.groups, [Phase.FORWARD])
    yield Claim(
        "no_cache",
        "Each call of the model is given the last call's tokens again, and one more{mostly}. "
        "Computing them again cost {cost}.",
        "Keep the keys and values of earlier tokens, in a KV cache or with use_cache=True, and "
        "pass only the new token.",
        {
            (group, Phase.FORWARD): group.phases[Phase.FORWARD] - least * group.series["calls"]
            for group in facts.groups
        },
        Phase.FORWARD,
        model_call(facts),
        least_ns=max(least_ns(facts), forward_ns / 5),
        has_all_lines=True,
    )


def find(facts: Facts) -> Iterator[Claim]:
    if facts.groups:
        yield from _no_cache(facts)
        yield from _padding(facts)
