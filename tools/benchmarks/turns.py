"""Compares ways to run one job, each of which changes its process for good.

Two processes differ by more than the effects measured. So one process forks a child of each kind
for each round. The machine's pace drifts by more too, so the children take short turns, and those
that wait are stopped, with their threads. recscope's timers run on meanwhile, so its threads wake
more often for each step than in a real job.
"""

import collections
import math
import multiprocessing
import os
import random
import signal
import statistics
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from multiprocessing.connection import Connection

import recscope

Step = Callable[[], object]
# It is entered in a child, so it need undo nothing.
Contender = Callable[[], AbstractContextManager[Step]]
Clock = Callable[[], int]

TURNS = 10
# A turn is long enough to include the sampler's and the heartbeat's threads.
TURN_NS = 50_000_000
WARM_UP_NS, WARM_UP_STEPS = 100_000_000, 8


def wrap_the_rings() -> None:
    """Touching each of their pages for the first time is paid once in a job's life."""
    # The recorder knows this name. Any other would make a job with no labels one that has some.
    label = recscope.record_function("Optimizer.zero_grad#filler")
    for _ in range(300_000):
        with label:
            pass


def _mean_ns(step: Step, least_ns: int, clock: Clock) -> float:
    start, steps = clock(), 0
    while (ns := clock() - start) < least_ns:
        step()
        steps += 1
    return ns / steps


def _take_turns(contender: Contender, clock: Clock, rewarms: bool, times: Connection) -> None:
    with contender() as step:
        if os.environ.get("OMP_NUM_THREADS") == "1":
            # Cores differ in pace too. This binds only the job's thread, not the recording's.
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        for _ in range(WARM_UP_STEPS):
            step()
        _mean_ns(step, WARM_UP_NS, clock)
        turns = []
        for _ in range(TURNS):
            os.kill(os.getpid(), signal.SIGSTOP)
            if rewarms:
                step()
            turns.append(_mean_ns(step, TURN_NS, clock))
        os.kill(os.getpid(), signal.SIGSTOP)
    times.send(statistics.mean(turns))


class _Round:
    """One warmed-up child for each contender, stopped until they take their turns."""

    def __init__(self, contenders: Mapping[str, Contender], clock: Clock, rewarms: bool) -> None:
        self._names, self._children = list(contenders), _fork(contenders, clock, rewarms)
        self.began = time.monotonic()

    def measure(self) -> dict[str, float]:
        for pid in list(self._children) * (TURNS + 1):
            os.kill(pid, signal.SIGCONT)
            os.waitpid(pid, os.WUNTRACED)
        times = (receiver.recv() for receiver in self._children.values())
        return dict(zip(self._names, times, strict=True))


def _fork(
    contenders: Mapping[str, Contender], clock: Clock, rewarms: bool
) -> dict[int, Connection]:
    children = {}
    for contender in contenders.values():
        receiver, sender = multiprocessing.Pipe(duplex=False)
        if (pid := os.fork()) == 0:
            try:
                _take_turns(contender, clock, rewarms, sender)
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        sender.close()
        children[pid] = receiver
    for pid in children:
        os.waitpid(pid, os.WUNTRACED)
    return children


def compare(
    contenders: Mapping[str, Contender],
    rounds: int,
    clock: Clock = time.perf_counter_ns,
    rewarms: bool = True,
    age_s: float = 0,
) -> dict[str, list[float]]:
    """Return the mean time of each one's step in each round.

    With `rewarms`, each turn begins with a step that is not timed, since another child has had the
    cache. A long step refills the cache so early on that it needs none. No child is timed until
    `age_s` have passed since its first steps.
    """
    shuffler, pairs = random.Random(0), list(contenders.items())
    waiting: collections.deque[_Round] = collections.deque()
    found: list[dict[str, float]] = []
    while len(found) < rounds:
        left_s = waiting[0].began + age_s - time.monotonic() if waiting else math.inf
        if left_s > 0 and len(found) + len(waiting) < rounds:
            waiting.append(_Round(dict(shuffler.sample(pairs, len(pairs))), clock, rewarms))
        else:
            time.sleep(max(left_s, 0))
            found.append(waiting.popleft().measure())
    return {name: [each[name] for each in found] for name in contenders}
