"""Causes in real jobs: graphs, hooks, switches, workers' pages, and what a hang waits for."""

import contextlib
import ctypes.util
import functools
import math
import os
import re
import signal
import sys
import time

import pytest
import torch
from torch.utils.data import DataLoader

import commands
import recscope
from recscope._analysis.loaders.cores import cores_of
from recscope._analysis.processes import facts_of
from recscope._analysis.steps import source_loops
from recscope._reading.frames import Frame
from recscope._reading.snapshot import read_quietly

BATCH = torch.ones(2, 4)


@pytest.fixture
def model():
    return torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(4)))


def kinds(directory):
    return {each.kind: each for each in recscope.load(directory).findings()}


def train(directory, model, after_step, steps=300):
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    with recscope.record(directory):
        for step in range(steps):
            (loss := model(BATCH).sum()).backward()
            optimizer.step()
            after_step(step, loss)
    return kinds(directory)


@pytest.mark.parametrize("is_detached", [False, True])
def test_a_running_total_keeps_graphs(tmp_path, model, is_detached):
    totals = [0]

    def add(_, loss):
        totals[0] = totals[0] + (loss.detach() if is_detached else loss)

    found = train(tmp_path, model, add).get("kept_graphs")
    line = f"{__file__}:{add.__code__.co_firstlineno + 1}"
    assert (found and found.location) == (None if is_detached else line)


def test_the_graphs_of_an_episode_that_grows_are_not_kept(tmp_path, model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    with recscope.record(tmp_path):
        for episode in range(140):
            sum(model(BATCH).sum() for _ in range(1 + episode // 8 + episode % 3)).backward()
            optimizer.step()
    assert "kept_graphs" not in kinds(tmp_path)


@pytest.mark.parametrize("stays_in_training_mode", [False, True])
@pytest.mark.parametrize("has_gradients", [True, False])
def test_an_evaluation_with_gradients(tmp_path, model, has_gradients, stays_in_training_mode):
    def evaluate(step, _):
        model.train(stays_in_training_mode)
        with torch.set_grad_enabled(has_gradients):
            for batch in DataLoader([BATCH] * 20 * (step % 10 == 5)):
                model(batch)
        model.train()

    assert ("kept_graphs" in train(tmp_path, model, evaluate, steps=60)) == has_gradients


@pytest.mark.parametrize("is_removed", [False, True])
def test_hooks_that_pile_up(tmp_path, model, is_removed):
    def watch(_gradient):
        pass

    def register(*_):
        handle = model[0].weight.register_hook(watch)
        is_removed and handle.remove()

    found = train(tmp_path, model, register).get("hooks")
    line = f"{__file__}:{watch.__code__.co_firstlineno}"
    assert (found and found.location) == (None if is_removed else line)


def test_anomaly_detection(tmp_path, model):
    with torch.autograd.set_detect_anomaly(True):
        found = train(tmp_path, model, lambda *_: None, steps=150)
    assert "anomaly detection" in found["debugging"].text


def test_anomaly_detection_in_a_block(tmp_path, model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    with recscope.record(tmp_path):
        for _ in range(150):
            with torch.autograd.set_detect_anomaly(True):
                model(BATCH).sum().backward()
            optimizer.step()
    assert "anomaly detection" in kinds(tmp_path)["debugging"].text


def test_a_parent_that_waits_for_its_trainers_which_share_the_cores(tmp_path):
    code = """
        import multiprocessing, time, torch
        model = torch.nn.Linear(4, 4)
        def train(steps):
            for _ in range(steps):
                model(torch.ones(4)); time.sleep(0.01)
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=train, args=[250]) for _ in "ab"]
        [each.start() for each in children], [each.join() for each in children]
        train(20)
    """
    commands.recscope("run", "-o", tmp_path / "run", commands.script(tmp_path, code))
    assert "slow_start" not in kinds(tmp_path / "run")
    snapshot = read_quietly(tmp_path / "run")
    cores = sorted(cores_of(facts_of(snapshot, index)) for index in snapshot.principals)
    assert cores[:2] == [math.ceil(cores[2] / 2)] * 2


def test_the_first_calls_of_a_model_have_the_memory_of_their_own_time(tmp_path):
    code = """
        import time, torch
        model, kept = torch.nn.Linear(4, 4), []
        for step in range(20):
            with torch.no_grad():
                model(torch.ones(4))
            kept.append(b"x" * (10 << 20))
            time.sleep(0.06)
    """
    commands.recscope("run", "-o", tmp_path / "run", commands.script(tmp_path, code))
    steps = recscope.load(tmp_path / "run").steps()
    assert steps[-1].rss_bytes - min(each.rss_bytes for each in steps[:10]) > 100 << 20


def test_a_peak_between_two_heartbeats(tmp_path):
    code = """
        import mmap, time, torch
        model = torch.nn.Linear(4, 4)
        for step in range(40):
            model(torch.ones(4)).sum().backward()
            time.sleep(0.01)
            if step == 20:
                mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()
    """
    summary = commands.recscope("run", "-o", tmp_path / "run", commands.script(tmp_path, code))
    assert re.search(r"peak 1\.[1-5] GiB", summary.stderr)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("is_packed", [False, True])
def test_workers_that_copy_their_parents_pages(tmp_path, model, is_packed):
    class Records:
        def __init__(self):
            texts = [str(i).ljust(400) for i in range(800_000)]
            self.items = "".join(texts) if is_packed else texts

        def __len__(self):
            return 100

        def __getitem__(self, index):
            time.sleep(0.05)
            return torch.full((4,), float(len(self.items[index::100][:8000])))

    with recscope.record(tmp_path):
        for batch in DataLoader(Records(), num_workers=2, multiprocessing_context="fork"):
            model(batch).sum().backward()
    assert ("worker_memory" in kinds(tmp_path)) != is_packed


# One process forks a child for each cause, which saves importing torch in each.
STUCK = """\
import concurrent.futures, ctypes, multiprocessing, os, queue, sys, threading, time, torch, recscope
def cross(one, other):
    with one:
        time.sleep(0.2); other.acquire()
def produce():
    raise KeyError
model, fork = torch.nn.Linear(4, 1), multiprocessing.get_context("fork")
optimizer, (outside, kept) = torch.optim.SGD(model.parameters()), os.pipe()
cause = next((each for each in sys.argv[2:] if os.fork() == 0), None) or time.sleep(999)
os.close(kept); recscope.record(sys.argv[1] + "/" + cause)
inbox, first, second = queue.Queue(), threading.Lock(), threading.Lock()
if cause == "locks":
    threading.Thread(target=cross, args=[second, first], daemon=True).start()
    cross(first, second)
elif cause == "child":
    outbox = fork.Queue(); fork.Process(target=produce).start(); outbox.get()
elif cause == "pool":
    fork.Pool(1).apply(eval, ["__import__('signal').raise_signal(9)"])
elif cause == "sleeper":
    threading.Thread(target=lambda: inbox.put(time.sleep(999)), daemon=True).start(); inbox.get()
elif cause == "timer":
    threading.Timer(999, inbox.put).start(); inbox.get()
elif cause == "pipe":
    os.read(outside, 1)
for step in range(30):
    model(torch.ones(4)).sum().backward(); optimizer.step()
    if step == 19 and cause in ("thread", "lock"):
        threading.Thread(target=produce).start(); first.acquire()
    if step == 19 and cause == "task":
        (pool := concurrent.futures.ThreadPoolExecutor()).submit(produce)
    if step == 20:
        {"native": ctypes.PyDLL(None).pause, "lock": first.acquire}.get(cause, inbox.get)()
"""


def test_what_a_hang_waits_for(tmp_path):
    file = commands.script(tmp_path, STUCK)
    healthy = "sleeper", "timer", "pipe"
    expected = {
        "locks": ["before its first step", "deadlock", "Another thread waits at script.py:4"],
        "child": ["before its first step", "has died of KeyError at script.py:6"],
        "pool": ["was killed by SIGKILL"],
        "thread": ["has died of KeyError at script.py:6"],
        "task": ["A task of the thread", "has died of KeyError at script.py:6"],
        "lock": ["It is at script.py:32", "Earlier, the thread"],
        "native": ["script.py:32", "pause" * bool(ctypes.util.find_library("dw"))],
    }

    def says(cause):
        with contextlib.suppress(OSError, ValueError):  # The job has not begun to record.
            hang = kinds(tmp_path / cause).get("hang")
            return hang and all(words in hang.text for words in expected[cause])
        return False

    command = sys.executable, file, tmp_path, *healthy, *expected
    with commands.background(*command, start_new_session=True) as job:
        try:
            for cause in expected:
                commands.wait_for(functools.partial(says, cause), 40)
            assert [cause for cause in healthy if "hang" in kinds(tmp_path / cause)] == []
        finally:
            os.killpg(job.pid, signal.SIGKILL)


@pytest.mark.parametrize(("line", "is_inside"), [(3, True), (4, False)])
def test_a_rank_may_have_left_an_uneven_loader(tmp_path, line, is_inside):
    file = str(commands.script(tmp_path, "while True:\n for x in loader:\n  run(x)\n barrier()"))
    stack, start = [Frame(0, file, line, "<module>", False)], Frame(0, file, 2, "<module>", False)
    assert source_loops.may_be_inside(stack, start) == is_inside
