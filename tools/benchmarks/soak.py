"""A hundred million scopes, as a long job has them: is memory flat, and the count exact?"""

import statistics
import tempfile
import threading
from collections.abc import Iterator

import torch
from harness import Row, resident_bytes

import recscope
from recscope import record_function

SCOPES = 100_000_000
PER_STEP = 1000
# So that the 1,024 exited threads that a recording remembers have come within the first tenth.
PER_THREAD = 5 * PER_STEP


def run_steps(first: int) -> None:
    weight = torch.ones(1, requires_grad=True)
    layers = [record_function(f"layers.{i % 50}") for i in range(PER_STEP - 2)]
    for step in range(first, first + PER_THREAD // PER_STEP):
        with record_function("step", f"number={step}"):
            with record_function(f"request {step}"):
                loss = weight * 2
            for layer in layers:
                with layer:
                    pass
            torch.autograd.backward(loss)


def rows() -> Iterator[Row]:
    memory = []
    with tempfile.TemporaryDirectory() as directory:
        with recscope.record(directory, keep_slowest="step", step="step", memory=True):
            for done in range(0, SCOPES, 2 * PER_THREAD):
                firsts = (done // PER_STEP, (done + PER_THREAD) // PER_STEP)
                threads = [threading.Thread(target=run_steps, args=[first]) for first in firsts]
                for thread in threads:
                    thread.start()
                for thread in threads:
                    thread.join()
                memory.append(float(resident_bytes()))
        run = recscope.load(directory)
    counted = sum(row.count for row in run.stats())
    tenth = len(memory) // 10
    early, late = memory[tenth : 2 * tenth], memory[-tenth:]
    what = "Median bytes in the last 10M scopes, against in the second"
    yield Row(what, [statistics.median(late)], [statistics.median(early)], 1.01)
    what = "Most bytes of the process in 100M scopes, against in 10M"
    yield Row(what, [max(memory)], [max(memory[:tenth])], 1.01)
    yield Row("Scopes counted, against run", [counted], [SCOPES], 1, near=True)
    steps = sum(window.steps for window in run.history())
    yield Row("Steps in the history, against run", [steps], [SCOPES // PER_STEP], 1, near=True)
