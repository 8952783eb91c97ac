"""Generation has no KV cache, so each call of the model computes all earlier tokens again."""

import statistics
from collections.abc import Iterator

from recscope._analysis.claims import Claim
from recscope._analysis.close_ups.attribution import (
    least_ns,
    model_call,
)
from recscope._analysis.facts import Facts
from recscope._analysis.rule import Rule, for_each_process
from recscope._analysis.steps.totals import steps_in, time_in, total_of
from recscope._reading.phases import Phase


def _shortest_call_ns(facts: Facts) -> float:
    """Estimate what a call would take with one new token: the intercept of a straight line through
    the calls' lengths and times. If the lengths hardly vary, it is a call's overhead."""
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


def find(facts: Facts) -> Iterator[Claim]:
    if not facts.groups:
        return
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
        covers_callees=True,
    )


RULE = Rule(for_each_process(find), findings=["no_cache"])
