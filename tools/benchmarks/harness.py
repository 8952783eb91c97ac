"""Times contenders in turn, so that a drifting machine slows them all alike."""

import contextlib
import ctypes
import json
import math
import os
import random
import statistics
import subprocess
import timeit
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

# Takes one sample, in nanoseconds.
Sampler = Callable[[], float]
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Row:
    """One comparison. Its target is on `ours / peer`, on the inverse if `cheaper`, and on both
    if `near`."""

    what: str
    ours: list[float]
    peer: list[float]
    target: float | None
    cheaper: bool = False
    near: bool = False

    @property
    def ratios(self) -> list[float]:
        # Samples of one round are neighbours in time, so their ratio drifts least.
        return sorted(a / b if b else math.inf for a, b in zip(self.ours, self.peer, strict=True))

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Holds the true median 95 times in 100, whatever the distribution of the rounds."""
        ratios = self.ratios
        outside = math.floor((len(ratios) - 1.96 * math.sqrt(len(ratios))) / 2 + 0.5)
        return (ratios[outside - 1], ratios[-outside]) if outside > 0 else None

    @property
    def is_met(self) -> bool:
        if self.target is None:
            return True
        if self.cheaper:
            return self.ratio <= 1 / self.target
        return self.ratio <= self.target and not (self.near and self.ratio < 1 / self.target)

    def __str__(self) -> str:
        ends = self.interval or ()
        if self.cheaper:
            result, goal = f"{1 / self.ratio:.1f}x cheaper", f"at least {self.target}x"
            interval = " to ".join(f"{1 / end:.1f}" for end in reversed(ends))
        else:
            result = f"{self.ratio:.3f}x"
            goal = f"{'within' if self.near else 'at most'} {self.target}x"
            interval = " to ".join(f"{end:.3f}" for end in ends)
        verdict = "" if self.target is None else f"{goal:<16}{'met' if self.is_met else 'MISSED'}"
        if self.target is not None and ends:
            limit = 1 / self.target if self.cheaper else self.target
            verdict += ", but not resolved" * (ends[0] < limit < ends[-1])
        times = f"{statistics.median(self.ours):>17,.1f}{statistics.median(self.peer):>18,.1f}"
        return f"{self.what:<66}{times}{result:>16}{interval:>18}  {verdict}"


class AddedRow(Row):
    """Compares two costs that are each the difference of two noisy times.

    In one round, such a cost is often near zero or below it. That would pull the median of the
    rounds' ratios toward zero, so this takes the ratio of the two medians.
    """

    @property
    def ratio(self) -> float:
        return _ratio_of_medians(list(zip(self.ours, self.peer, strict=True)))

    @property
    def interval(self) -> tuple[float, float]:
        """Holds the middle 95% of the ratios that come from drawing the rounds again at random."""
        rounds, draw = list(zip(self.ours, self.peer, strict=True)), random.Random(0)
        ratios = sorted(_ratio_of_medians(draw.choices(rounds, k=len(rounds))) for _ in range(1000))
        return ratios[25], ratios[-26]


def _ratio_of_medians(rounds: list[tuple[float, float]]) -> float:
    ours, peer = map(statistics.median, zip(*rounds, strict=True))
    return ours / peer if peer > 0 else math.inf


HEADER = f"{'':<66}{'recscope, ns':>17}{'peer, ns':>18}{'ratio':>16}{'95% interval':>18}  target"


def interleave(samplers: Mapping[str, Sampler], rounds: int) -> dict[str, list[float]]:
    """Sample each once a round, in a new order each time, after a round of warm-up."""
    samples: dict[str, list[float]] = {name: [] for name in samplers}
    shuffler = random.Random(0)
    for _ in range(rounds + 1):
        for name in shuffler.sample(list(samplers), len(samplers)):
            samples[name].append(samplers[name]())
    return {name: values[1:] for name, values in samples.items()}


def statement(code: str, number: int, /, **names: Any) -> Sampler:
    """Time `code` in a loop, whose own cost is not subtracted."""
    timer = timeit.Timer(code, setup="import gc; gc.enable()", globals=names)
    return lambda: timer.timeit(number) / number * 1e9


def in_child(function: Callable[[], _Result]) -> _Result:
    """Return what `function` does in a forked child, which must be JSON."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            os.write(writer, json.dumps(function()).encode())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        result: _Result = json.load(pipe)
    os.wait()
    return result


def google_benchmark(pattern: str) -> dict[str, list[float]]:
    """Run the C++ benchmarks that match, interleaved, and return their samples."""
    output = subprocess.run(
        [
            "tools/benchmarks/scope_benchmark",
            f"--benchmark_filter={pattern}",
            "--benchmark_format=json",
            "--benchmark_repetitions=21",
            "--benchmark_min_time=0.05",
            "--benchmark_enable_random_interleaving=true",
        ],
        check=True,
        stdout=subprocess.PIPE,
    ).stdout
    samples: dict[str, list[float]] = {}
    for run in json.loads(output)["benchmarks"]:
        if run["run_type"] == "iteration":
            samples.setdefault(run["name"], []).append(
                run["real_time"] * run["threads"]  # It divides the wall time among the threads.
            )
    return samples


@contextlib.contextmanager
def empty_observer(nodes: bool = True, ops: bool = True) -> Iterator[None]:
    """What this costs is LibTorch's own part of observing."""
    library = ctypes.CDLL("tools/benchmarks/empty_observer.so")
    library.addEmptyObserver.restype = ctypes.c_uint64
    handle = library.addEmptyObserver(ctypes.c_bool(nodes), ctypes.c_bool(ops))
    try:
        yield
    finally:
        library.removeEmptyObserver(ctypes.c_uint64(handle))


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
