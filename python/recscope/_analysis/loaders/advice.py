"""Tells apart why a loader is slow, and says what would help on this machine."""

from collections.abc import Sequence

from recscope._analysis.facts import Facts
from recscope._analysis.loaders.cores import advise_on_workers, cores_of
from recscope._analysis.loaders.fetches import (
    Fetch,
    LoadedBy,
    own_fetches,
    settings_of,
    worker_fetches,
)
from recscope._analysis.steps.totals import time_in, total_of
from recscope._reading.formatting import count_of, format_duration
from recscope._reading.notes import LoaderSettings
from recscope._reading.phases import Phase

# A fetch that takes less than this for each row only indexes tensors and stacks the rows.
_LONGEST_ROW_NS = 40_000
_LEAST_ROWS = 16


def fetching_ns(facts: Facts, fetches: Sequence[Fetch], loader: LoadedBy) -> float:
    """Return the time of the fetches. Only a sample of the workers is read, so their time is scaled
    up to all of them."""
    scale = facts.workers.number / max(len(facts.workers.sampled), 1)
    return sum(each.ns for each in fetches) * (scale if loader is LoadedBy.WORKERS else 1)


def _is_collating(fetch: Fetch, settings: LoaderSettings) -> bool:
    modules = [frame.module for frame in fetch.stack]
    start = modules.index("torch/utils/data/_utils/fetch.py") + 1
    return any(frame.function == settings.collate for frame in fetch.stack[start : start + 1])


def _on_workers(
    facts: Facts, fetches: Sequence[Fetch], ns: float, settings: LoaderSettings, loads: int
) -> str:
    workers = settings.workers
    is_waiting = 2 * sum(each.waiting_ns for each in fetches) > sum(each.ns for each in fetches)
    groups = [*facts.all_groups, facts.outside.between]
    rest_ns = time_in(groups) - time_in(groups, [Phase.DATA, Phase.EVALUATION_DATA])
    state = f"'s {count_of(workers, 'worker')} cannot keep up" if workers else " has no workers"
    if better := advise_on_workers(facts, settings, loads, ns, rest_ns, is_waiting):
        return f"The DataLoader{state}: try {better}, or make that line cheaper."
    cores = count_of(cores_of(facts), "core")
    return f"Make that line cheaper, or do it in advance. On {cores}, more workers gain little."


def advise(facts: Facts, phase: Phase, loader: LoadedBy) -> str:
    if loader is LoadedBy.SAMPLER:
        return (
            "Workers do not run the sampler: make that line cheaper, or choose the batches in "
            "advance."
        )
    fetches = (worker_fetches if loader is LoadedBy.WORKERS else own_fetches)(facts, phase)
    settings, ns = settings_of(facts, phase), fetching_ns(facts, fetches, loader)
    if settings is None or not cores_of(facts):
        state = "cannot keep up" if loader is LoadedBy.WORKERS else "has no workers"
        return f"The DataLoader {state}: make that line cheaper, or raise num_workers."
    if loader is LoadedBy.WORKERS and 3 * ns < time_in(facts.all_groups, [phase]):
        return (
            "The workers are mostly idle, so the time goes into handing their batches over. Return "
            "a few large tensors in place of many objects, or try num_workers=0."
        )
    loads = total_of(facts.all_groups, "loads" if phase is Phase.DATA else "evaluation_loads")
    rows = loads * settings.batch_size
    if settings.is_indexed and settings.batch_size >= _LEAST_ROWS and ns < _LONGEST_ROW_NS * rows:
        return (
            f"The DataLoader fetches row by row, at {format_duration(ns / rows)} each, and stacks "
            "the rows. Keep the data in tensors and index those once for each batch, as a "
            "TensorDataset does with batch_size=None and a BatchSampler as the sampler."
        )
    advice = _on_workers(facts, fetches, ns, settings, loads)
    if 2 * sum(x.ns for x in fetches if _is_collating(x, settings)) > sum(x.ns for x in fetches):
        return f"The time is in collating, which is quick for tensors of one shape. {advice}"
    return advice
