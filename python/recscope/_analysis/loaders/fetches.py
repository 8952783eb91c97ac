"""Follows a wait for data to the line that loads it, which may be in a worker."""

import enum
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from recscope._analysis.blame import Blame, busiest, line_of_phase, own_frame
from recscope._analysis.facts import Facts
from recscope._analysis.steps.totals import time_in
from recscope._reading.notes import LoaderSettings
from recscope._reading.phases import Phase
from recscope._reading.steps import Frame, Group


def _shared(one: Sequence[Frame], other: Sequence[Frame]) -> int:
    """Return how many outer frames two stacks have in common."""
    pairs = zip(one, other, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0].location == pair[1].location, pairs)))


class Fetch(NamedTuple):
    """The samples of one stack inside a dataset or a collate function."""

    stack: list[Frame]
    ns: int
    waiting_ns: int


def _timed(fetches: Iterable[Fetch]) -> list[tuple[Sequence[Frame], int]]:
    return [(each.stack, each.ns) for each in fetches]


def worker_fetches(facts: Facts, phase: Phase) -> list[Fetch]:
    """Return the fetches of the workers that serve a phase, which is that of training data or of
    evaluation data."""
    loading = facts.steps.loading()
    # A forked worker's stack begins with that of the loop which started it, and so shows whether it
    # serves training or evaluation.
    waits = {each.phase: facts.steps.stack(each.frame) for each in reversed(loading)}
    training, evaluation = (waits.get(each, []) for each in (Phase.DATA, Phase.EVALUATION_DATA))
    fetches = [
        Fetch(worker.steps.stack(each.frame), each.ns, each.waiting_ns)
        for worker in facts.workers.sampled
        for each in worker.steps.loading()
        if each.is_fetch
    ]
    is_evaluation = phase is Phase.EVALUATION_DATA
    return [
        each
        for each in fetches
        if (_shared(each.stack, evaluation) > _shared(each.stack, training)) == is_evaluation
    ] or fetches


def own_fetches(facts: Facts, phase: Phase) -> list[Fetch]:
    """Return the fetches that the process runs itself, for a DataLoader with no workers."""
    here = (x for x in facts.steps.loading() if x.phase == phase and x.is_fetch)
    return [Fetch(facts.steps.stack(x.frame), x.ns, x.waiting_ns) for x in here]


def collecting_ns(facts: Facts, groups: Sequence[Group], phase: Phase) -> float:
    """Return the time of the groups' garbage collections, if they mostly interrupt the fetches of
    a phase. A collection is a phase of its own, so the loader's phase lacks that time."""
    loading = {frame.location for each in own_fetches(facts, phase) for frame in each.stack}
    is_in_loader = line_of_phase(facts, groups, Phase.GC).location in loading
    return time_in(groups, [Phase.GC]) if is_in_loader else 0


def settings_of(facts: Facts, phase: Phase) -> LoaderSettings | None:
    """Return the settings of the DataLoader that a phase of data mostly waits for."""
    waits = [(facts.steps.stack(x.frame), x) for x in facts.steps.loading() if x.phase == phase]
    has_workers = 2 * sum(x.ns for _, x in waits if x.is_fetch) <= sum(x.ns for _, x in waits)

    def fit(loader: LoaderSettings) -> tuple[bool, int, float]:
        line = loader.line.location if loader.line else ""
        ns = sum(x.ns for stack, x in waits if line in (frame.location for frame in stack))
        # A trainer starts every loader from one line. Its evaluation usually has fewer batches.
        size = (loader.batches or 0) * (1 if phase is Phase.DATA else -1)
        return bool(loader.workers) == has_workers, ns, size

    return max(facts.steps.notes.loaders, key=fit, default=None)


class LoadedBy(enum.Enum):
    """What runs a line that loads data."""

    JOB = enum.auto()
    WORKERS = enum.auto()
    SAMPLER = enum.auto()  # It runs in the job's process, even where there are workers.


def _is_in_sampler(stack: Sequence[Frame]) -> bool:
    """For a stack outside any fetch: whether it is in a sampler, which is the only other code of
    the user's that a DataLoader calls."""
    called = itertools.dropwhile(lambda f: not f.module.startswith("torch/utils/data/"), stack)
    return any(not frame.is_library or frame.module.endswith("/sampler.py") for frame in called)


def _busiest_or_first(stacks: Sequence[tuple[Sequence[Frame], int]]) -> Blame:
    where = busiest(stacks)
    return where if where.frame else Blame(stacks[0][0][-1], is_most=False)


def loading_line(facts: Facts, phase: Phase) -> tuple[Blame, LoadedBy]:
    """Return the line behind all the time in a phase of data, and what runs it."""
    here = [(facts.steps.stack(x.frame), x) for x in facts.steps.loading() if x.phase == phase]
    total_ns = sum(each.ns for _, each in here)
    fetches = _timed(own_fetches(facts, phase))
    choices = [(stack, x.ns) for stack, x in here if not x.is_fetch and _is_in_sampler(stack)]
    for stacks, loader in ((fetches, LoadedBy.JOB), (choices, LoadedBy.SAMPLER)):
        if 2 * sum(ns for _, ns in stacks) > total_ns:
            return _busiest_or_first(stacks), loader
    fetches = _timed(worker_fetches(facts, phase))
    # If the workers were mostly idle, their lines do not explain the wait.
    if 3 * sum(ns for _, ns in fetches) > total_ns:
        return _busiest_or_first(fetches), LoadedBy.WORKERS
    where = Blame(own_frame(here[0][0] if here else []))
    return where, LoadedBy.WORKERS if facts.workers.number else LoadedBy.JOB


def into_workers(facts: Facts, where: Blame, excess_ns: float) -> Blame:
    """Move the blame for `excess_ns` of waiting to a line in the workers.

    A worker's samples do not say in which step they were taken. So a line is blamed only if it is
    the one whose time matches the excess.
    """
    lines: Counter[Frame] = Counter()
    for stack, ns, _ in worker_fetches(facts, Phase.DATA):
        lines[stack[-1]._replace(parent=0)] += ns
    fitting = [frame for frame, ns in lines.items() if 2 * ns >= excess_ns]
    if len(fitting) > 1:
        fitting = [frame for frame in fitting if 0.7 <= lines[frame] / excess_ns <= 1.4]
    return where._replace(frame=fitting[0] if len(fitting) == 1 else where.frame, path=None)


def most_workers(facts: Facts) -> int:
    return max((each.workers for each in facts.steps.notes.loaders), default=0)


def workers_own_bytes(facts: Facts) -> int:
    """Return the memory that the workers of the largest DataLoader add to the process's."""
    sizes = (worker.steps.notes.pages.own_bytes for worker in facts.workers.sampled)
    return most_workers(facts) * max(sizes, default=0) if most_workers(facts) else 0
