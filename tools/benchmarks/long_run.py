"""Ten million steps: are memory and disk flat, and is a slowdown near the start still found?"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from harness import Row, resident_bytes

import recscope

STEPS = 10_000_000
SLOWER_FROM = 500_000
STEPS_PER_READING = 100_000


def _run_steps(first: int) -> None:
    wait_ns = 10_000 if first >= SLOWER_FROM else 0
    for _ in range(STEPS_PER_READING):
        with recscope.record_function("load"):
            torch.empty(16)
        with recscope.record_function("wait"):
            until = time.perf_counter_ns() + wait_ns
            while time.perf_counter_ns() < until:
                pass
        recscope.step()


def rows() -> Iterator[Row]:
    memory, disk = [], []
    with tempfile.TemporaryDirectory() as directory:
        with recscope.record(directory, memory=True):
            for first in range(0, STEPS, STEPS_PER_READING):
                _run_steps(first)
                memory.append(float(resident_bytes()))
                disk.append(512.0 * sum(f.stat().st_blocks for f in Path(directory).iterdir()))
        run = recscope.load(directory)
    tenth = len(memory) // 10
    for what, sizes in [("memory", memory), ("disk", disk)]:
        early, late = statistics.median(sizes[tenth : 2 * tenth]), statistics.median(sizes[-tenth:])
        yield Row(
            f"Bytes of {what} in the last 1M steps, against the second", [late], [early], 1.01
        )
    counted = sum(window.steps for window in run.history())
    yield Row("Steps in the history, against run", [counted], [STEPS], 1, near=True)
    found = [each.step for each in run.findings() if each.kind == "slowdown" and each.step]
    # By then a window of the history has 65,536 steps.
    what = "The step at which the slowdown is found, against the true one"
    yield Row(what, [found[0] if found else 0], [SLOWER_FROM], 1.15, near=True)
