"""Follows a wait for data to the line that loads it, which may be in a worker."""

import itertools
from collections import Counter
from collections.abc import Sequence

from recscope._analysis.blame import Blame, busiest, own_frame
from recscope._analysis.facts import Facts
from recscope._reading.steps import Frame, Phase


def _shared(one: Sequence[Frame], other: Sequence[Frame]) -> int:
    pairs = zip(one, other, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0].location == pair[1].location, pairs)))


def _worker_fetches(facts: Facts, phase: Phase) -> list[tuple[list[Frame], int]]:
    """Return the stacks of the workers that serve a phase of data, with their times."""
    loading = facts.steps.loading()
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
    return [
        (stack, ns)
        for stack, ns in fetches
        if (_shared(stack, evaluation) > _shared(stack, training)) == is_evaluation
    ] or fetches


def loading_line(facts: Facts, phase: Phase) -> tuple[Frame | None, bool]:
    """Return the line behind all the time in a phase of data, and whether workers run it."""
    here = [each for each in facts.steps.loading() if each.phase == phase]
    total_ns = sum(each.ns for each in here)
    fetches = [(facts.steps.stack(each.frame), each.ns) for each in here if each.is_fetch]
    if 2 * sum(ns for _, ns in fetches) > total_ns:
        return busiest(fetches) or fetches[0][0][-1], False
    fetches = _worker_fetches(facts, phase)
    # Workers that were mostly idle are not what it waited for.
    if 3 * sum(ns for _, ns in fetches) > total_ns:
        return busiest(fetches) or fetches[0][0][-1], True
    return own_frame(facts.steps.stack(here[0].frame) if here else []), facts.workers.number > 0


def into_workers(facts: Facts, where: Blame, excess_ns: float) -> Blame:
    """Move the blame for some extra waiting to a worker's line, if only one fits its length.

    A worker's samples do not say in which step they were taken.
    """
    lines: Counter[Frame] = Counter()
    for stack, ns in _worker_fetches(facts, Phase.DATA):
        lines[stack[-1]._replace(parent=0)] += ns
    fitting = [frame for frame, ns in lines.items() if 2 * ns >= excess_ns]
    if len(fitting) > 1:
        fitting = [frame for frame in fitting if 0.7 <= lines[frame] / excess_ns <= 1.4]
    return where._replace(frame=fitting[0] if len(fitting) == 1 else where.frame, path=None)
