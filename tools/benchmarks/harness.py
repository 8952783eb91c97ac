"""Times contenders in turn, so that a drifting machine slows them all alike."""

import json
import random
import statistics
import subprocess
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

# Takes one sample, in nanoseconds.
Sampler = Callable[[], float]


@dataclass(frozen=True)
class Row:
    """One comparison. Its target is on `ours / peer`, or on the inverse if `cheaper`."""

    what: str
    ours: list[float]
    peer: list[float]
    target: float | None
    cheaper: bool = False

    def __str__(self) -> str:
        # Samples of one round are neighbours in time, so their ratio drifts least.
        ratio = statistics.median(a / b for a, b in zip(self.ours, self.peer, strict=True))
        if self.cheaper:
            result, goal = f"{1 / ratio:.1f}x cheaper", f"at least {self.target}x"
            met = self.target is None or 1 / ratio >= self.target
        else:
            result, goal = f"{ratio:.3f}x", f"at most {self.target}x"
            met = self.target is None or ratio <= self.target
        verdict = "" if self.target is None else f"{goal:<16}{'met' if met else 'MISSED'}"
        ours, peer = statistics.median(self.ours), statistics.median(self.peer)
        return f"{self.what:<66}{ours:>13,.1f}{peer:>15,.1f}{result:>16}  {verdict}"


HEADER = f"{'':<66}{'recscope, ns':>13}{'peer, ns':>15}{'ratio':>16}  target"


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
