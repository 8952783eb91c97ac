"""What steps, phases, stack samples and history add to the recording of a very small step.

The peer is the same recording without them. Their patches last for the rest of a process, and two
processes differ by more than the effect measured. So one process forks a child for each sample.
"""

import functools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from unittest import mock

import torch
from harness import Row, in_child, interleave
from transformer import Transformer, load_batch

import recscope
from recscope._capture import phases

ROUNDS = 61
# A sample is a mean over this long, so that it includes the sampler's and the heartbeat's threads.
SAMPLE_NS = 500_000_000


class Job:
    """Its step takes 2 to 3 ms, and nearly all of that is overhead."""

    def __init__(self) -> None:
        self.model = Transformer(width=8, depth=2)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.tokens, self.following = load_batch(size=1, length=8)

    def step(self) -> None:
        logits = self.model(self.tokens).flatten(0, 1)
        torch.autograd.backward(torch.nn.functional.cross_entropy(logits, self.following.flatten()))
        self.optimizer.step()
        self.optimizer.zero_grad()

    def mean_step_ns(self, least_ns: int) -> float:
        start, steps = time.perf_counter_ns(), 0
        while (ns := time.perf_counter_ns() - start) < least_ns:
            self.step()
            steps += 1
        return ns / steps


def _time(job: Job, is_labelled: bool, has_steps: bool) -> float:
    """Call it in a child, since it undoes nothing."""
    if is_labelled:
        recscope.label_modules(job.model)
    if not has_steps:
        mock.patch.object(phases, "watch").start()
    step = None if has_steps else "never opened"
    with tempfile.TemporaryDirectory() as directory, recscope.record(directory, step=step):
        for _ in range(300_000):  # Until the rings have wrapped.
            with recscope.record_function("filler"):
                pass
        for _ in range(30):
            job.step()
        ns = job.mean_step_ns(SAMPLE_NS)
        assert bool(recscope.load(directory).steps()) == has_steps
    return ns


def _measure(job: Job, is_labelled: bool) -> dict[str, list[float]]:
    def sample(has_steps: bool) -> float:
        return in_child(functools.partial(_time, job, is_labelled, has_steps))

    return interleave({"ours": lambda: sample(True), "peer": lambda: sample(False)}, ROUNDS)


def rows() -> Iterator[Row]:
    output = subprocess.run([sys.executable, __file__], check=True, stdout=subprocess.PIPE).stdout
    for model, times in json.loads(output).items():
        what = f"Steps, phases, samples and history, on against off: {model}"
        yield Row(what, times["ours"], times["peer"], 1.01)


if __name__ == "__main__":
    torch.set_num_threads(1)
    job = Job()
    json.dump({"unlabelled": _measure(job, False), "labelled": _measure(job, True)}, sys.stdout)
