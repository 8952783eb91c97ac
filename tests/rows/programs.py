"""Runs random programs on a fake clock, and compares each row with the model's.

As a script: programs.py CLOCK_LIBRARY DIRECTORY FIRST_SEED SEEDS. The library must be preloaded.
"""

import asyncio
import contextlib
import ctypes
import gc
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from model import UNATTRIBUTED, Model
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

import recscope
from recscope import record_function

COLUMNS = ["count", "total_ns", "self_ns", "backward_ns", "rerun_ns"]
# The last two are folded into one row.
NAMES = ["a", "b", "c", "turn#1", "turn#2"]


def row_name(name):
    return name.rstrip("12")


class Costly(torch.autograd.Function):
    """The identity, whose backward calls `spend`."""

    @staticmethod
    def forward(ctx, x, spend):
        ctx.spend = spend
        ctx.save_for_backward(x)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        _ = ctx.saved_tensors  # Which has a checkpoint rerun.
        ctx.spend()
        return gradient, None


class Where(NamedTuple):
    call: object = None  # The model's innermost call.
    path: tuple = ()
    is_rerun: bool = False


class Program:
    """Each part makes its choices from a seed of its own, so that a rerun makes the same."""

    def __init__(self, clock, is_concurrent):
        self.clock, self.model, self.is_concurrent = clock, Model(), is_concurrent
        self.pass_in = None  # The call that the running backward pass lies in.
        self.collection = None

    def tick(self, ns, busy=None):
        self.clock.advanceClock(ctypes.c_int64(ns))
        self.model.tick(ns, busy)

    def backward_work(self, ns, path, is_rerun=False):
        self.tick(ns, busy=self.pass_in)
        self.model.charge(ns, path, is_rerun)

    def work(self, where, rng):
        ns = rng.randrange(1, 10**6)
        if where.is_rerun:
            self.backward_work(ns, where.path, is_rerun=True)
        else:
            self.tick(ns)

    def collect(self, where, rng):
        self.collection = rng.randrange(1, 10**6), self.pass_in or where.call
        gc.collect(0)

    def on_collection(self, moment, _details):
        if moment == "start":
            self.model.gc_ns += self.collection[0]
            self.tick(*self.collection)

    @contextlib.contextmanager
    def modelled(self, name, where):
        call = None if where.is_rerun else self.model.begin(row_name(name), where.call)
        yield where._replace(call=call, path=(*where.path, row_name(name)))
        if call:
            self.model.end(call)

    @contextlib.contextmanager
    def scope(self, where, rng):
        name = rng.choice(NAMES)
        with record_function(name), self.modelled(name, where) as inside:
            yield inside

    def forward(self, x, where, seed, depth, is_reentrant):
        """Layers and checkpoints, which are all of one kind: PyTorch cannot mix the two."""
        rng = random.Random(seed)
        for _ in range(rng.randrange(1, 4)):
            self.work(where, rng)
            kind = rng.choice(["node", "scope", "checkpoint", "collect"] if depth else ["node"])
            rest = rng.random(), depth - 1, is_reentrant
            if kind == "scope":
                with self.scope(where, rng) as inside:
                    x = self.forward(x, inside, *rest)
            elif kind == "checkpoint":
                x = self.checkpointed(x, where, rest)
            elif kind == "collect":
                self.collect(where, rng)
            ns = rng.randrange(1, 10**6)
            x = Costly.apply(x, lambda ns=ns: self.backward_work(ns, where.path))
        return x

    def checkpointed(self, x, where, rest):
        def region(x):
            is_rerun = torch._C._current_graph_task_id() != -1
            return self.forward(x, where._replace(is_rerun=is_rerun), *rest)

        with set_checkpoint_early_stop(False):
            return checkpoint(region, x, use_reentrant=rest[-1], preserve_rng_state=False)

    def train(self, where, rng, depth):
        is_reentrant, x = rng.random() < 0.5, torch.ones(1, requires_grad=True)
        with self.scope(where, rng) as inside:
            y = self.forward(x, inside, rng.random(), depth, is_reentrant)
        ns = rng.randrange(1, 10**6)
        y.register_hook(lambda _: self.backward_work(ns, ()))
        with self.scope(where, rng) as inside:
            self.pass_in = inside.call
            if is_reentrant or rng.random() < 0.5:
                y.backward()
            else:
                torch.autograd.grad(y, x, create_graph=True)
            self.pass_in = None

    def stream(self, where, rng, depth):
        """A generator, resumed here, inside other scopes and on other threads."""
        name, resumer = rng.choice(NAMES), [where]

        @record_function(name)
        def generate():
            with self.modelled(name, resumer[0]) as own:
                for _ in range(rng.randrange(1, 4)):
                    nested = self.scope(own, rng) if rng.random() < 0.5 else None
                    with nested or contextlib.nullcontext(own) as inside:
                        self.block(inside, rng, depth - 1)
                        own.call.is_suspended = True
                        yield True
                        own.call.is_suspended, own.call.inside = False, resumer[0].call
                        self.work(inside, rng)

        def resume(where):
            resumer[0] = where
            return next(generator, False)

        generator, has_more = generate(), True
        while has_more:
            nested = self.scope(where, rng) if rng.random() < 0.3 else None
            with nested or contextlib.nullcontext(where) as inside:
                has_more = on_a_thread(resume, inside) if rng.random() < 0.4 else resume(inside)
                self.work(inside, rng)

    async def task(self, where, rng, depth):
        with self.scope(where, rng) as inside:
            for _ in range(rng.randrange(1, 3)):
                self.work(inside, rng)
                await asyncio.sleep(0)
                if depth and rng.random() < 0.5:
                    await self.tasks(inside, rng, depth - 1)

    async def tasks(self, where, rng, depth):
        count = rng.randrange(2, 4) if self.is_concurrent else 1
        await asyncio.gather(*(self.task(where, rng, depth) for _ in range(count)))

    def block(self, where, rng, depth):
        kinds = ["scope", "train", "stream", "thread", "tasks", "collect"]
        for _ in range(rng.randrange(1, 4)):
            self.work(where, rng)
            kind = rng.choice(kinds) if depth > 0 else None
            if kind == "scope":
                with self.scope(where, rng) as inside:
                    self.block(inside, rng, depth - 1)
            elif kind == "thread":
                on_a_thread(self.block, where, rng, depth - 1)
            elif kind == "tasks":
                asyncio.run(self.tasks(where, rng, depth - 1))
            elif kind == "collect":
                self.collect(where, rng)
            elif kind:
                getattr(self, kind)(where, rng, depth)


def on_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def check(clock, directory, seed):
    program, rng = Program(clock, is_concurrent=seed % 2), random.Random(seed)
    with recscope.record(directory, follow_tasks=True):
        gc.callbacks.append(program.on_collection)
        with program.scope(Where(), rng) as outermost:
            program.block(outermost, rng, depth=3)
        gc.callbacks.remove(program.on_collection)
    rows, model = recscope.load(directory).stats(), program.model
    shutil.rmtree(directory)
    found = {row.path: [getattr(row, column) or 0 for column in COLUMNS] for row in rows}
    expected = {path: [row[column] for column in COLUMNS] for path, row in model.rows.items()}
    for path in found | expected:
        assert found.get(path) == expected.get(path), (seed, path, found.get(path), expected[path])
    if not program.is_concurrent:
        backward_ns = sum(row.backward_ns or 0 for row in rows if len(row.path) == 1)
        assert sum(row.self_ns for row in rows) + backward_ns + model.gc_ns == model.wall_ns, seed
    return sum(row["rerun_ns"] > 0 for row in model.rows.values()), UNATTRIBUTED in found


if __name__ == "__main__":
    gc.disable()
    library, directory, first, count = sys.argv[1:]
    seeds = range(int(first), int(first) + int(count))
    seen = [check(ctypes.CDLL(library), f"{directory}/{seed}", seed) for seed in seeds]
    assert all(map(any, zip(*seen, strict=True))), "the programs are too simple"
