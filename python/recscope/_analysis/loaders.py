"""Follows a wait for data to the line that loads it, which may be in a worker."""

import itertools
from collections.abc import Sequence

from recscope._analysis.blame import busiest, own_frame
from recscope._analysis.facts import Facts
from recscope._reading.steps import Frame, Phase


def _shared(one: Sequence[Frame], other: Sequence[Frame]) -> int:
    pairs = zip(one, other, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0].location == pair[1].location, pairs)))


def loading_line(facts: Facts, phase: Phase) -> tuple[Frame | None, bool]:
    """Return the line behind the time in a phase of data, and whether workers run it."""
    loading = facts.steps.loading()
    here = [each for each in loading if each.phase == phase]
    fetches = [(facts.steps.stack(each.frame), each.ns) for each in here if each.is_fetch]
    if 2 * sum(ns for _, ns in fetches) > sum(each.ns for each in here):
        return busiest(fetches) or fetches[0][0][-1], False

    # A forked worker's stack begins with that of the loop which started it.
    waits = {each.phase: facts.steps.stack(each.frame) for each in reversed(loading)}
    training, evaluation = (waits.get(each, []) for each in (Phase.DATA, Phase.EVALUATION_DATA))
    fetches = [
        (worker.stack(each.frame), each.ns)
        for worker in facts.workers.sampled
        for each in worker.loading()
        if each.is_fetch
    ]
    is_evaluation = phase is Phase.EVALUATION_DATA
    matching = [
        (stack, ns)
        for stack, ns in fetches
        if (_shared(stack, evaluation) > _shared(stack, training)) == is_evaluation
    ] or fetches
    # Workers that were mostly idle are not what it waited for.
    if 3 * sum(ns for _, ns in matching) > sum(each.ns for each in here):
        return busiest(matching) or matching[0][0][-1], True
    return own_frame(waits.get(phase, [])), facts.workers.number > 0
