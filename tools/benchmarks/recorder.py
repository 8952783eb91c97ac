"""What recording costs, with statistics and backward attribution on."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from harness import (
    AddedRow,
    Row,
    Sampler,
    empty_observer,
    google_benchmark,
    interleave,
    resident_bytes,
    statement,
)
from labels import profile, scope
from transformer import Transformer, train_step

import recscope
from recscope import record_function


@contextlib.contextmanager
def _recording(ops: bool = False) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory, recscope.record(directory, ops=ops):
        yield Path(directory)


@contextlib.contextmanager
def _steady_recording(ops: bool = False) -> Iterator[None]:
    """One whose rings have wrapped. Touching each page first is paid once in a job's life."""
    with _recording(ops):
        scope(record_function, 300_000)()
        yield


def _inside(context: Callable[[], Any], warm_up: Sampler, sampler: Sampler) -> Sampler:
    def sample() -> float:
        with context():
            warm_up()
            return sampler()

    return sample


def _scopes() -> Iterator[Row]:
    sampler = scope(record_function, 50_000)
    ours = _inside(_steady_recording, sampler, sampler)
    times = interleave({"ours": ours, "peer": scope(torch.profiler.record_function, 4_000)}, 31)
    what = "Recorded, against an idle torch.profiler.record_function"
    yield Row(what, times["ours"], times["peer"], None, cheaper=True)

    cpp = google_benchmark("^recorded")
    one, two = cpp["recordedScope/threads:1"], cpp["recordedScope/threads:2"]
    yield Row("C++ recorded, against two clock reads", one, cpp["recordedPeerTwoClockReads"], None)
    yield Row("C++ recorded on two threads, against one", two, one, 1.15)
    one, two = cpp["recordedPeerIdle/threads:1"], cpp["recordedPeerIdle/threads:2"]
    yield Row("C++ idle on two threads, against one", two, one, None)


def _nodes() -> Iterator[Row]:
    count = 2000

    def node() -> float:
        chain = torch.ones(1, requires_grad=True)
        with record_function("layer"):
            for _ in range(count):
                chain = torch.ops.aten.alias.default(chain)  # Its node does nothing.
        one_pass = statement("chain.backward(retain_graph=True)", 5, chain=chain)
        return one_pass() / count

    one_scope = scope(record_function, 20_000)
    samplers = {
        "plain": _inside(contextlib.nullcontext, node, node),
        "ours": _inside(_steady_recording, node, node),
        "empty": _inside(lambda: empty_observer(ops=False), node, node),
        "scope": _inside(_steady_recording, one_scope, one_scope),
    }
    times = interleave(samplers, rounds=61)
    for name, what in [("ours", "a recording"), ("empty", "empty callbacks")]:
        added = [time - plain for time, plain in zip(times[name], times["plain"], strict=True)]
        what = f"Added to a node by {what}, against a recorded scope"
        yield Row(what, added, times["scope"], None)


def _steps(width: int) -> Iterator[Row]:
    model = Transformer(width)
    optimizer = torch.optim.AdamW(model.parameters())
    step = statement("step(*args)", 1, step=train_step, args=(model, optimizer))

    warm_up = statement("step(*args)", 2, step=train_step, args=(model, optimizer))

    def labelled(observer: Callable[[], Any]) -> Sampler:
        @contextlib.contextmanager
        def context() -> Iterator[None]:
            with recscope.label_modules(model), observer():
                yield

        return _inside(context, warm_up, step)

    samplers = {
        "plain": _inside(contextlib.nullcontext, warm_up, step),
        "ours": labelled(_steady_recording),
    }
    if width == 32:
        samplers |= {
            "ops": labelled(lambda: _steady_recording(ops=True)),
            "empty": labelled(empty_observer),
            "peer": labelled(profile),
        }
    times = interleave(samplers, rounds=301)
    what = f"Training step, width {width}, recorded against plain"
    yield Row(what, times["ours"], times["plain"], 1.02 if width == 128 else None)
    if width == 32:
        ops, empty, peer = (
            [time - plain for time, plain in zip(times[name], times["plain"], strict=True)]
            for name in ("ops", "empty", "peer")
        )
        yield AddedRow("Added by ops=True, against added by empty callbacks", ops, empty, None)
        yield AddedRow("Added by ops=True, against added by torch.profiler", ops, peer, None)


def _footprint() -> Iterator[Row]:
    memory, disk, before = [], [], resident_bytes()
    for count in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as directory:
            with recscope.record(directory):
                scope(record_function, count)()
                memory.append(float(resident_bytes() - before))
            disk.append(512.0 * sum(file.stat().st_blocks for file in Path(directory).iterdir()))
    yield Row(
        "Bytes of memory at 10 million scopes, against 1 million", memory[1:], memory[:1], 1.05
    )
    yield Row("Bytes of disk at 10 million scopes, against 1 million", disk[1:], disk[:1], 1.05)
    yield Row("Bytes of memory or disk, against 64 MiB", [max(memory + disk)], [64.0 * 2**20], 1)


def _reading() -> Iterator[Row]:
    run_scopes = scope(record_function, 100_000)

    def timed(function: Callable[[], object]) -> float:
        start = time.perf_counter_ns()
        function()
        return time.perf_counter_ns() - start

    def ours() -> float:
        with _recording() as directory:
            run_scopes()
            return timed(lambda: recscope.load(directory).stats())

    def peer() -> float:
        with profile() as profiler:
            run_scopes()
        return timed(profiler.key_averages)

    times = interleave({"ours": ours, "peer": peer}, rounds=2)
    what = "load().stats() of 100,000 scopes, against key_averages()"
    yield Row(what, times["ours"], times["peer"], 100, cheaper=True)


def rows() -> Iterator[Row]:
    yield from _footprint()
    yield from _scopes()
    yield from _nodes()
    yield from _steps(128)
    yield from _steps(32)
    yield from _reading()
