"""How the job's threads and workers fit the cores that it may use."""

import math
from typing import NamedTuple

from recscope._analysis.facts import Facts
from recscope._analysis.loaders.fetches import most_workers
from recscope._analysis.steps.totals import MS, total_of
from recscope._reading.formatting import count_of
from recscope._reading.notes import LoaderSettings

_MOST_WORKERS = 16
_LEAST_GAIN = 0.15
# Roughly what forking a worker takes, and receiving a batch from one.
_START_NS, _HANDOVER_NS = 25 * MS, MS / 2


def cores_of(facts: Facts) -> int:
    """Return the process's share of the cores of its host, or 0 if that is unknown."""
    notes, life = facts.steps.notes, facts.life
    middle_ns = ((life.first_step_ns or life.birth_ns) + life.last_ns) // 2
    beside = sum(first_ns <= middle_ns <= last_ns for first_ns, last_ns, _ in facts.peers.spans)
    return math.ceil(notes.cores / max(notes.settings.local_ranks, 1 + beside))


def threads_of(facts: Facts) -> int:
    """Return how many of its threads keep a core busy while the model runs."""
    return 1 if facts.pulse.uses_device else max(facts.steps.notes.settings.threads, 1)


def advise_on_workers(
    facts: Facts,
    loader: LoaderSettings,
    loads: int,
    fetch_ns: float,
    rest_ns: float,
    is_waiting: bool,
) -> str | None:
    """Return the DataLoader settings that would best overlap fetching with the rest of the steps,
    or None if none would gain much.

    `loads` batches took `fetch_ns` to fetch, and all else took `rest_ns`. A fetch that
    `is_waiting`, as for a disk, needs no core.
    """
    cores, threads = cores_of(facts), threads_of(facts)
    # More workers cannot help a job that already waits for a free CPU.
    if not is_waiting and 10 * total_of(facts.groups, "queued_ns") > facts.total_ns:
        return None
    batches = max(loader.batches or loads // loader.starts or _MOST_WORKERS, 1)
    first_ns = fetch_ns / batches  # The first batch of each pass overlaps nothing.

    def time_with_workers(number: int) -> float:
        if number == 0:
            return fetch_ns + rest_ns
        # The workers fetch while the steps compute, so the slower of the two sets the pace.
        overlapped_ns = max((fetch_ns - first_ns) / number, rest_ns)
        if not is_waiting:
            crowding = max(threads / max(cores - number, 1), 1)
            on_all_cores_ns = (fetch_ns - first_ns + rest_ns * threads) / cores
            overlapped_ns = max(overlapped_ns, rest_ns * crowding, on_all_cores_ns)
        return first_ns + overlapped_ns + number * _START_NS + loads * _HANDOVER_NS

    choices = range(loader.workers + 1, min(_MOST_WORKERS if is_waiting else cores, batches) + 1)
    best_ns = min(map(time_with_workers, choices), default=math.inf)
    if best_ns > (1 - _LEAST_GAIN) * time_with_workers(loader.workers):
        return None
    number = next(each for each in choices if time_with_workers(each) <= 1.05 * best_ns)
    left = max(cores - number, 1)
    advice, besides = f"num_workers={number}", []
    if loader.starts > 1 and not loader.is_persistent:
        besides.append("persistent_workers=True")
    if not is_waiting and threads > left:
        besides.append(f"torch.set_num_threads({left})")
    return f"{advice} with {' and '.join(besides)}" if besides else advice


class Remedy(NamedTuple):
    """What to try against a lack of free cores."""

    advice: str
    slowdown: float = 1  # The largest factor by which following it slows the model's operators.


def remedy_for_contention(facts: Facts, busy_workers: float) -> Remedy:
    """Advise fewer threads or workers. The DataLoader keeps the workers that it needs, of which
    `busy_workers` are busy on average."""
    cores, threads = cores_of(facts), threads_of(facts)
    workers = most_workers(facts)
    if not cores:
        return Remedy("Look for other processes, or use fewer threads and workers.")
    if threads + workers <= cores or (threads == 1 and workers <= cores):
        return Remedy(
            f"Its own threads and workers fit its {count_of(cores, 'core')}: look for other "
            "processes, or for threads that a library starts."
        )
    fitting = min(workers, max(cores - 1, math.ceil(busy_workers), 1))
    # Dropping the threads that exceed the cores costs nothing, so that comes first.
    left = cores if threads > cores else min(max(cores - fitting, 1), threads)
    changes, has = [], count_of(threads, "thread")
    if fitting < workers:
        changes.append(f"num_workers={fitting}")
    if left < threads:
        changes.append(f"torch.set_num_threads({left})")
    if workers:
        has += f" and {count_of(workers, 'worker')}"
    share = (
        f"its share of {facts.steps.notes.cores} cores"
        if cores < facts.steps.notes.cores
        else count_of(cores, "core")
    )
    remedy = f"try {' and '.join(changes)}" if changes else "make loading cheaper, or add cores"
    return Remedy(f"It has {has} for {share}: {remedy}.", min(threads, cores) / left)
