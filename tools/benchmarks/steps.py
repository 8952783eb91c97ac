"""What steps, phases, stack samples and history add to the recording of a very small step.

The peer is the same recording without them.
"""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from unittest import mock

import torch
import turns
from harness import Row
from transformer import Transformer, load_batch

import recscope
from recscope._capture import phases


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


@contextlib.contextmanager
def _recorded(job: Job, is_labelled: bool, has_steps: bool) -> Iterator[turns.Step]:
    if is_labelled:
        recscope.label_modules(job.model)
    if not has_steps:
        mock.patch.multiple(phases, install=mock.DEFAULT, watch=mock.DEFAULT).start()
    step = None if has_steps else "never opened"
    with tempfile.TemporaryDirectory() as directory, recscope.record(directory, step=step):
        turns.wrap_the_rings()
        yield job.step
        assert bool(recscope.load(directory).steps()) == has_steps


def _measure(job: Job, is_labelled: bool) -> dict[str, list[float]]:
    recorded = functools.partial(_recorded, job, is_labelled)
    return turns.compare({"ours": lambda: recorded(True), "peer": lambda: recorded(False)}, 41)


def rows() -> Iterator[Row]:
    # A forked child's OpenMP forgets set_num_threads, and goes by this variable.
    for threads, what in [
        (1, "one thread"),
        (len(os.sched_getaffinity(0)), "OpenMP on every core"),
    ]:
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        output = subprocess.check_output([sys.executable, __file__], env=environment)
        for model, times in json.loads(output).items():
            yield Row(f"Steps and samples, {model}, {what}", times["ours"], times["peer"], 1.01)


if __name__ == "__main__":
    torch.set_num_threads(1)
    job = Job()
    json.dump({"unlabelled": _measure(job, False), "labelled": _measure(job, True)}, sys.stdout)
