"""Compares ways to run one job, each of which changes its process for good.

Two processes differ by more than the effects measured. So one process forks a child of each kind
for each round. The machine's pace drifts by more too, so the children take short turns, and those
that wait are stopped, with their threads.
"""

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
WARM_UP_NS = 100_000_000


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


def _round(contenders: Mapping[str, Contender], clock: Clock, rewarms: bool) -> dict[str, float]:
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
    for pid in list(children) * (TURNS + 1):
        os.kill(pid, signal.SIGCONT)
        os.waitpid(pid, os.WUNTRACED)
    return dict(zip(contenders, (receiver.recv() for receiver in children.values()), strict=True))


def compare(
    contenders: Mapping[str, Contender],
    rounds: int,
    clock: Clock = time.perf_counter_ns,
    rewarms: bool = True,
) -> dict[str, list[float]]:
    """Return the mean time of each one's step in each round.

    With `rewarms`, each turn begins with a step that is not timed, since another child has had the
    cache. A long step refills the cache so early on that it needs none.
    """
    shuffler, pairs = random.Random(0), list(contenders.items())
    orders = (dict(shuffler.sample(pairs, len(pairs))) for _ in range(rounds))
    found = [_round(order, clock, rewarms) for order in orders]
    return {name: [each[name] for each in found] for name in contenders}
