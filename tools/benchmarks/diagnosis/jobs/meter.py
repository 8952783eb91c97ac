"""A job's own measurements, which are written to the directory named by $DIAGNOSIS_TRUTH at exit.

A stopwatch is used in a `with` statement, or by start() and stop(). Either way it has returned
before the planted line runs, so it is never on that line's stack.
"""

import atexit
import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path


class Stopwatch:
    def __init__(self, clock: Callable[[], int] = time.perf_counter_ns) -> None:
        self.laps: list[int] = []
        self._clock = clock
        self._started: int | None = None

    def start(self) -> None:
        self._started = self._clock()

    def stop(self) -> None:
        """End a lap, if one was started."""
        if self._started is not None:
            self.laps.append(self._clock() - self._started)
            self._started = None

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()


# This goes around the whole of training, to give the planted cost's share.
training = Stopwatch()

# A fault uses at most one of the next three. All of this one's time is the planted cost.
cost = Stopwatch()
# This takes a lap each step, and the cost is the time beyond the level of the first twentieth.
growth = Stopwatch()
# The cost is the time during which the calling thread was not on a processor.
off_cpu = Stopwatch(lambda: time.perf_counter_ns() - time.thread_time_ns())


def _planted_ns() -> int | None:
    if growth.laps:
        early = statistics.median(growth.laps[: max(1, len(growth.laps) // 20)])
        return round(sum(growth.laps) - early * len(growth.laps))
    laps = cost.laps or off_cpu.laps
    return sum(laps) if laps else None


@atexit.register
def _write() -> None:
    # A spawned worker imports this module too, but it has not trained.
    if training.laps and (path := os.environ.get("DIAGNOSIS_TRUTH")):
        measured = {"cost_ns": _planted_ns(), "training_ns": sum(training.laps)}
        Path(path, f"truth-{os.environ.get('RANK', '0')}.json").write_text(json.dumps(measured))
