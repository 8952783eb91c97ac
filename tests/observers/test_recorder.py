"""What one process records."""

import asyncio
import collections
import contextvars
import ctypes
import gc
import math
import os
import random
import sys
import threading
import time

import pytest
import torch
from transformer import Transformer, train_step

import recscope
from openers import OPENERS
from recordings import counts, stats
from recscope import load, record, record_function
from support import events, paths, profile


def in_threads(function, count):
    for _ in range(count):
        thread = threading.Thread(target=function)
        thread.start()
        thread.join()
        # Before Python 3.13, join returns early. On a busy machine such threads would pile up.
        while os.path.exists(f"/proc/self/task/{thread.native_id}"):
            time.sleep(0.0001)


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_an_event_has_its_exact_name_args_place_and_time(opener, tmp_path):
    name, before = 'café 🔥 "a\\b"\t\n', time.time_ns()
    with record(tmp_path), record_function("outer"):
        opener.exit(opener.enter(name, "a=1"))
    outer, inner = load(tmp_path).events()
    assert (inner.name, inner.path, inner.args, outer.args) == (name, ("outer", name), "a=1", None)
    assert (inner.pid, inner.tid, inner.rank) == (os.getpid(), threading.get_native_id(), None)
    assert before < outer.start_ns < inner.start_ns < inner.end_ns < outer.end_ns < time.time_ns()


def test_statistics_equal_those_of_the_events(tmp_path):
    generator = random.Random(0)
    with record(tmp_path):
        for _ in range(3000):
            with record_function("outer"), record_function("inner"):
                sum(range(int(generator.lognormvariate(5, 1.5))))
    run = load(tmp_path)
    outer, inner = run.stats()
    exact = sorted(e.end_ns - e.start_ns for e in run.events() if e.name == "inner")
    assert inner[1:6] == (3000, sum(exact), sum(exact), exact[0], exact[-1])
    for percent, value in [(50, inner.p50_ns), (90, inner.p90_ns), (99, inner.p99_ns)]:
        assert value == pytest.approx(exact[math.ceil(30 * percent) - 1], rel=0.02)
    assert outer.self_ns == outer.total_ns - inner.total_ns
    assert (inner.backward_ns, inner.gpu_ns, run.losses()) == (None, None, {})


def test_statistics_cover_what_the_rings_have_lost(tmp_path):
    with record(tmp_path):
        in_threads(record_function("quiet thread")(int), 1)
        for _ in range(600_000):
            with record_function("busy"):
                pass
    run = load(tmp_path)
    assert counts(tmp_path) == {"quiet thread": 1, "busy": 600_000}
    assert len(run.events()) + run.losses()["events overwritten"] == 600_001
    assert run.events()[0].name == "quiet thread"


def test_self_time_subtracts_the_union_of_the_children(tmp_path):
    async def child(turns):
        with record_function("child"):
            for _ in range(turns):
                await asyncio.sleep(0)

    async def main():
        with record_function("parent"):
            await asyncio.gather(child(1), child(1))
            outliving = asyncio.create_task(child(5))
            await asyncio.sleep(0)
        await outliving

    with record(tmp_path, follow_tasks=True):
        asyncio.run(main())
    parent, a, b, c = load(tmp_path).events()
    assert a.start_ns < b.start_ns < a.end_ns < b.end_ns < c.start_ns < parent.end_ns < c.end_ns
    row = stats(tmp_path)["parent"]
    assert row.total_ns - row.self_ns == b.end_ns - a.start_ns + parent.end_ns - c.start_ns


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_scopes_that_end_elsewhere_or_out_of_order(opener, tmp_path):
    future = torch.futures.Future()
    with record(tmp_path):
        handed_over = opener.enter("handed over")
        in_threads(lambda: opener.exit(handed_over), 1)
        first, second = opener.enter("first"), opener.enter("second")
        opener.exit(first)
        opener.exit(opener.enter("third"))
        opener.exit(second)
        opener.exit_on_future(opener.enter("future"), future)
        opener.exit(opener.enter("after"))
        assert [event.name for event in load(tmp_path).open_scopes()] == ["future"]
        future.set_result(None)
    expected = ["handed over", "first", "first/second", "second/third", "future", "after"]
    assert counts(tmp_path) == dict.fromkeys(expected, 1)


def test_a_scope_that_outlives_its_recording(tmp_path):
    first = record(tmp_path / "first")
    with record_function("straddling"):
        first.stop()
        second = record(tmp_path / "second")
        first.stop()
        with record_function("inner"):
            pass
    second.stop()
    (event,) = load(tmp_path / "first").events()
    assert (event.name, event.end_ns, stats(tmp_path / "first")["straddling"].p50_ns) == (
        "straddling",
        None,
        None,
    )
    assert counts(tmp_path / "second") == {"inner": 1}


def test_tasks_have_their_own_nesting(tmp_path):
    @record_function("stream")
    async def stream():
        for _ in range(2):
            with record_function("produce"):
                await asyncio.sleep(0)
            yield

    async def task(name):
        with record_function(name):
            async for _ in stream():
                with torch.profiler.record_function("consume"):
                    await asyncio.sleep(0)
                    contextvars.copy_context().run(record_function("in a context")(int))

    async def main():
        await asyncio.gather(task("a"), task("b"))

    with record(tmp_path):
        asyncio.run(main())
    each = {"": 1, "/stream": 1, "/stream/produce": 2, "/consume": 2, "/consume/in a context": 2}
    assert counts(tmp_path) == {name + rest: n for name in "ab" for rest, n in each.items()}


@pytest.mark.parametrize("ops", [False, True])
def test_agrees_with_torch_profiler_on_the_same_run(ops, tmp_path):
    model = Transformer(width=8, depth=1)
    optimizer = torch.optim.AdamW(model.parameters())
    recscope.label_modules(model)
    with profile() as profiler, record(tmp_path, ops=ops):
        train_step(model, optimizer)
    if ops:
        ours = collections.Counter(
            e.name for e in load(tmp_path).events() if e.tid == threading.get_native_id()
        )
        assert ours == collections.Counter(event.name for event in events(profiler))
        assert counts(tmp_path)["step/forward/head/aten::linear/aten::addmm"] == 1
    else:
        assert counts(tmp_path) == collections.Counter(paths(profiler))


def test_keep_slowest_outlasts_the_rings(tmp_path):
    with record(tmp_path, keep_slowest="step"):
        for number in range(20):
            with record_function("step", str(number)), record_function("inside"):
                in_threads(record_function("other thread")(int), 1)
                time.sleep(0.2 if number == 7 else 0)
        for _ in range(300_000):
            with record_function("later"):
                pass
    run = load(tmp_path)
    slowest = run.slowest()
    assert len(slowest) == 5
    assert [event.name for event in slowest[0]] == ["step", "inside", "other thread"]
    assert slowest[0][0].args == "7"
    assert [run.events().count(event) for event in slowest[0]] == [1, 1, 1]


@pytest.mark.parametrize("pattern", ["ProfilerStep#{}", "request {}", "id {:032x}"])
def test_numbered_names_do_not_crowd_out_the_rest(pattern, tmp_path):
    family = pattern.format(0).rstrip("0#") + "#"
    with record(tmp_path, keep_slowest=family):
        for number in range(3000):
            with record_function(pattern.format(number * 7919)):
                for layer in range(40):
                    with record_function(f"layers.{layer}"):
                        pass
        with record_function("last"):
            pass
    layers = {f"{family}/layers.{layer}": 3000 for layer in range(40)}
    assert counts(tmp_path) == {family: 3000, **layers, "last": 1}
    run = load(tmp_path)
    assert (run.events()[-42].name, len(run.slowest())) == (pattern.format(2999 * 7919), 5)
    assert set(run.losses()) == {"numbered names folded"}


def test_long_names_and_args_are_cut_at_a_character_and_counted(tmp_path):
    with record(tmp_path), record_function("x" + "é" * 300, "y" + "é" * 300):
        pass
    run = load(tmp_path)
    (event,) = run.events()
    assert (event.name, event.args) == ("x" + "é" * 255, "y" + "é" * 127)
    assert run.losses() == {"names cut": 1, "args cut": 1}


def test_threads_that_come_and_go_take_no_more_memory(tmp_path):
    class Heap(ctypes.Structure):
        _fields_ = (("_", ctypes.c_uint * 7), ("in_use", ctypes.c_uint), ("_", ctypes.c_uint * 2))

    # Resident memory would hide a leak that fits in what earlier tests have freed.
    mallinfo = ctypes.CFUNCTYPE(Heap)(("mallinfo", ctypes.CDLL("libc.so.6")))

    def in_use():
        """The least of several readings, since writing the file takes a buffer for a moment."""
        readings = []
        for _ in range(10):
            readings.append(mallinfo().in_use)
            time.sleep(0.03)
        return min(readings)

    weight = torch.ones(1, requires_grad=True)
    work = record_function("work")(weight.neg)
    with record(tmp_path):
        in_threads(work, 2000)  # The last 1,024 threads are remembered, for a later backward pass.
        gc.collect()
        before = in_use()
        in_threads(work, 6000)
        growth = in_use() - before
    # The smallest allocation takes 32 bytes.
    assert before > 0 and growth < 6000 * 24
    assert (counts(tmp_path), load(tmp_path).losses()) == ({"work": 8000}, {})


def test_other_threads_run_while_a_slow_step_is_copied(tmp_path):
    go, order = threading.Lock(), []
    go.acquire()
    other = threading.Thread(target=lambda: (go.acquire(), order.append("other")))
    interval = sys.getswitchinterval()
    other.start()
    sys.setswitchinterval(1000)  # So the other thread runs only if this one lets go of the GIL.
    try:
        with record(tmp_path, keep_slowest="step"):
            with record_function("step"):
                go.release()
                for _ in range(200_000):
                    with record_function("inner"):
                        pass
                order.append("step")
            order.append("after")
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert order == ["step", "other", "after"]


def test_a_wrong_call_raises_at_once(tmp_path):
    (tmp_path / "file").touch()
    for directory in (tmp_path / "file", tmp_path / "file" / "below", "/proc/none"):
        with pytest.raises(OSError, match=str(directory)):
            record(directory)
    with pytest.raises(TypeError, match="keep_slowest"):
        record(tmp_path, keep_slowest=3)
    with record(tmp_path), pytest.raises(RuntimeError, match="already recording"):
        record(tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_scopes_that_overlap_in_turn_do_not_nest_ever_deeper(tmp_path):
    seen = set()
    with record(tmp_path), recscope.observe(lambda event: seen.add(event.path)):
        label = record_function("batch").__enter__()
        for _ in range(1000):
            label, previous = record_function("batch").__enter__(), label
            previous.__exit__(None, None, None)
        label.__exit__(None, None, None)
    assert counts(tmp_path) == {"batch": 1, "batch/batch": 1000}
    assert seen == {("batch",), ("batch", "batch")}


def test_a_burst_of_threads_or_scopes_leaves_room_for_later_ones(tmp_path):
    barrier = threading.Barrier(600)

    def work():
        for _ in range(300):
            with record_function("work"):
                pass
        barrier.wait()

    with record(tmp_path):
        burst = [record_function("held").__enter__() for _ in range(4096)]
        while burst:
            burst.pop()
        threads = [threading.Thread(target=work) for _ in range(600)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
        time.sleep(0.2)  # A thread's last destructors run after join returns.
        for _ in range(100_000):
            with record_function("later"):
                pass
    run = load(tmp_path)
    assert sum(event.name == "later" for event in run.events()) == 100_000
    assert "open scopes not shown" not in run.losses()


def test_nested_families_do_not_crowd_out_the_rest(tmp_path):
    generator = random.Random(0)
    with record(tmp_path):
        for _ in range(100_000):
            with record_function(f"user {generator.randrange(200)}"):
                with record_function(f"item {generator.randrange(200)}"):
                    pass
        with record_function("last"):
            pass
    found = counts(tmp_path)
    assert (found["last"], len(found) <= 402) == (1, True)


def test_a_new_task_does_not_inherit_a_dead_ones_scope(tmp_path):
    leaked = record_function("leaked")

    async def leak():
        leaked.__enter__()

    @record_function("fresh")
    async def fresh():
        pass

    async def main():
        for function in [leak] + [fresh] * 20:
            await asyncio.create_task(function())

    with record(tmp_path):
        asyncio.run(main())
    assert counts(tmp_path) == {"fresh": 20}
