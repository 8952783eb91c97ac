"""What steps, phases, stack samples and history add to the recording of a very small step.

The peer is the same recording without them. Their patches last for the rest of a process, and two
processes differ by more than the effect measured. So one process forks a pair of children for each
round. The machine's pace drifts by more too, so the two take short turns, and the one that waits is
stopped, with its threads.
"""

import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from unittest import mock

import torch
from harness import Row
from transformer import Transformer, load_batch

import recscope
from recscope._capture import phases

ROUNDS, TURNS = 41, 10
# A turn is long enough to include the sampler's and the heartbeat's threads.
TURN_NS = 50_000_000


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


def _take_turns(job: Job, is_labelled: bool, has_steps: bool, times: Connection) -> None:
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
        turns = []
        for _ in range(TURNS):
            os.kill(os.getpid(), signal.SIGSTOP)
            job.step()  # The other child has had the cache.
            turns.append(job.mean_step_ns(TURN_NS))
        os.kill(os.getpid(), signal.SIGSTOP)
        assert bool(recscope.load(directory).steps()) == has_steps
    times.send(statistics.mean(turns))


def _round(job: Job, is_labelled: bool, order: list[bool]) -> dict[bool, float]:
    children = {}
    for has_steps in order:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        if (pid := os.fork()) == 0:
            try:
                _take_turns(job, is_labelled, has_steps, sender)
            finally:
                os._exit(0)
        sender.close()
        children[pid] = receiver
    for pid in children:
        os.waitpid(pid, os.WUNTRACED)
    for pid in list(children) * (TURNS + 1):
        os.kill(pid, signal.SIGCONT)
        os.waitpid(pid, os.WUNTRACED)
    return dict(zip(order, (receiver.recv() for receiver in children.values()), strict=True))


def _measure(job: Job, is_labelled: bool) -> dict[str, list[float]]:
    rounds = [_round(job, is_labelled, [n % 2 == 0, n % 2 == 1]) for n in range(ROUNDS)]
    return {"ours": [each[True] for each in rounds], "peer": [each[False] for each in rounds]}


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
