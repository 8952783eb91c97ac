"""Real jobs of every kind have steps and stages, with no option.

A busy machine makes anything take longer, so times are only held to the least that a sleep takes.
"""

import asyncio
import contextlib
import functools
import hashlib
import json
import os
import queue
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

import commands
import recscope
from recordings import MS


@pytest.fixture
def model():
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Linear(4, 1))


BATCH = torch.ones(2, 4)


def faults(run):
    return [each for each in run.findings() if each.kind != "cpu_contention"]


def total(run, phase):
    return sum(step.phases[phase] for step in run.steps())


def next_line(function, offset):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_each_call_of_a_model_is_a_step_and_slow_python_inside_it_is_named(tmp_path, model, mode):
    def dawdle(*_):
        time.sleep(0.02)

    model[1].register_forward_hook(dawdle)
    with recscope.record(tmp_path), mode():
        for _ in range(40):
            model(BATCH)
    run = recscope.load(tmp_path)
    assert len(run.steps()) == 40
    assert [(x.kind, x.phase, x.location) for x in faults(run)] == [
        ("hot_spot", "forward", next_line(dawdle, 1))
    ]


def test_the_work_between_calls_belongs_to_the_steps(tmp_path, model):
    def decode():
        time.sleep(0.02)

    with recscope.record(tmp_path), torch.no_grad():
        for _ in range(40):
            model(BATCH)
            decode()
    run = recscope.load(tmp_path)
    assert total(run, "other") >= 0.95 * 39 * 20 * MS
    assert [(x.kind, x.location) for x in faults(run)] == [("hot_spot", next_line(decode, 1))]
    assert (run.lines()[0].location, run.lines()[0].function) == (next_line(decode, 1), "decode")


def test_a_loaders_batch_is_a_step_however_often_it_calls_the_model(tmp_path, model):
    with recscope.record(tmp_path), torch.no_grad():
        for batch in DataLoader(torch.ones(12, 4), batch_size=2):
            for _ in range(5):
                model(batch)
    assert len(recscope.load(tmp_path).steps()) == 6


def test_weights_that_are_updated_by_hand(tmp_path, model):
    with recscope.record(tmp_path):
        for _ in range(9):
            model(BATCH).sum().backward()
            with torch.no_grad():
                for weight in model.parameters():
                    weight -= 0.01 * weight.grad
    steps = recscope.load(tmp_path).steps()
    assert [bool(step.phases["backward"]) for step in steps] == [True] * 9


def test_an_optimizer_that_steps_each_group_apart_makes_one_step(tmp_path, model):
    optimizer = torch.optim.SGD([{"params": [each]} for each in model.parameters()], lr=0.01)
    groups = optimizer.param_groups
    with recscope.record(tmp_path):
        for _ in range(7):
            model(BATCH).sum().backward()
            for group in groups:
                optimizer.param_groups = [group]
                optimizer.step()
    assert len(recscope.load(tmp_path).steps()) == 7


def test_a_call_of_the_engine_is_a_backward_pass(tmp_path, model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model[0].weight.register_hook(lambda _: time.sleep(0.005))
    engine = torch.autograd.Variable._execution_engine
    with recscope.record(tmp_path):
        for _ in range(5):
            roots, gradients = (model(BATCH).sum(),), (torch.ones(()),)
            engine.run_backward(roots, gradients, False, False, (), True, accumulate_grad=True)
            optimizer.step()
    assert total(recscope.load(tmp_path), "backward") >= 0.95 * 5 * 5 * MS


def requests(count):
    for _ in range(count):
        time.sleep(0.03)
        yield BATCH


def from_a_queue(serve, count):
    waiting = queue.Queue()
    client = threading.Thread(target=lambda: [*map(waiting.put, requests(count))])
    client.start()
    for _ in range(count):
        serve(waiting.get())
    client.join()


def in_a_pool(serve, count):
    with ThreadPoolExecutor(2) as pool:
        for request in requests(count):
            pool.submit(serve, request)


def in_an_event_loop(serve, count):
    async def main():
        for _ in range(count):
            await asyncio.sleep(0.03)
            serve(BATCH)

    asyncio.run(main())


def by_polling(serve, count):
    waiting = []
    client = threading.Thread(target=lambda: [*map(waiting.append, requests(count))])
    client.start()
    for _ in range(count):
        while not waiting:
            time.sleep(0.005)
        serve(waiting.pop())
    client.join()


@pytest.mark.parametrize("server", [by_polling, from_a_queue, in_a_pool, in_an_event_loop])
def test_a_server_that_waits_for_requests_is_idle(tmp_path, model, server):
    with recscope.record(tmp_path):
        server(torch.no_grad()(model), 40)
    run = recscope.load(tmp_path)
    assert len(run.steps()) == 40
    assert run.stages()["idle"] >= 0.7 * 39 * 30 * MS
    assert faults(run) == []


def test_waiting_for_a_busy_thread_of_its_own_is_not_idling(tmp_path, model):
    batches = queue.Queue()

    def decode():
        for _ in range(40):
            hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)
            batches.put(BATCH)

    def consume():
        return model(batches.get())

    with recscope.record(tmp_path), torch.no_grad():
        threading.Thread(target=decode).start()
        for _ in range(40):
            consume()
    run = recscope.load(tmp_path)
    assert run.stages()["idle"] < run.stages()["steps"]
    assert run.lines()[0].location == next_line(consume, 1)


STUCK = """
import multiprocessing, queue, sys, threading, time, torch, recscope
recscope.record(sys.argv[1])
threading.Thread(target=threading.Event().wait, args=[999], daemon=True).start()
model, lock = torch.nn.Linear(4, 1), threading.Lock()
maker = multiprocessing.get_context("fork") if sys.argv[2] == "process" else queue
inbox = maker.Queue()
def send():
    for _ in range(10):
        inbox.put(None)
        time.sleep(0.01)
    if sys.argv[2] == "lock":
        lock.acquire(), inbox.put(None), time.sleep(999)
(threading.Thread if maker is queue else maker.Process)(target=send, daemon=True).start()
threading.Thread(target=len, args=[()]).start()
while True:
    inbox.get()
    with lock:
        model(torch.ones(4))
"""


def test_a_dead_sender_or_a_deadlock_is_a_hang(tmp_path):
    file, lines = commands.script(tmp_path, STUCK), {"thread": 17, "process": 17, "lock": 18}

    def hangs(cause):
        with contextlib.suppress(OSError, ValueError):  # The job has not begun to record.
            return [
                x.location for x in recscope.load(tmp_path / cause).findings() if x.kind == "hang"
            ]
        return []

    with contextlib.ExitStack() as jobs:
        for cause in lines:
            jobs.enter_context(commands.background(sys.executable, file, tmp_path / cause, cause))
        for cause, line in lines.items():
            assert commands.wait_for(functools.partial(hangs, cause), 60) == [f"{file}:{line}"]


def test_a_thread_for_each_request(tmp_path, model):
    def serve():
        time.sleep(0.02)
        with torch.no_grad():
            model(BATCH)

    with recscope.record(tmp_path):
        for _ in range(40):
            thread = threading.Thread(target=serve)
            thread.start()
            thread.join()
    run = recscope.load(tmp_path)
    assert len(run.steps()) == 40
    assert [(x.kind, x.location) for x in faults(run)] == [("hot_spot", next_line(serve, 1))]


def test_the_phases_of_a_scope_that_is_the_step(tmp_path, model):
    model.register_forward_hook(lambda *_: time.sleep(0.003))
    with recscope.record(tmp_path, step="request"), torch.no_grad():
        for _ in range(5):
            with recscope.record_function("request"):
                model.eval()(BATCH)
    run = recscope.load(tmp_path)
    assert total(run, "forward") >= 0.95 * 5 * 3 * MS
    assert total(run, "evaluation") == 0


def test_a_step_that_matches_no_scope_says_which_there_are(tmp_path):
    with recscope.record(tmp_path, step="reqest"), recscope.record_function("request"):
        pass
    text = " ".join(commands.recscope("report", tmp_path).stdout.split())
    assert 'no scope named "reqest" has ended. The names are "request".' in text


WHOLE_LIFE = """
import time
def download():
    time.sleep(2.5)
download()
import torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(20):
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
def upload():
    time.sleep(2)
upload()
"""


def test_the_stages_reach_from_before_the_import_of_torch_to_the_exit(tmp_path):
    # The script is in a folder that is named like a library.
    (tmp_path / "site-packages" / "torch").mkdir(parents=True)
    file = commands.script(tmp_path / "site-packages" / "torch", WHOLE_LIFE)
    directory, start = tmp_path / "run", time.monotonic_ns()
    summary = commands.recscope("run", "-o", directory, file).stderr
    wall_ns = time.monotonic_ns() - start

    run = recscope.load(directory)
    stages = run.stages()
    assert list(stages) == ["startup", "steps", "idle", "shutdown"]
    assert stages["startup"] >= 2500 * MS and stages["shutdown"] >= 2000 * MS
    assert sum(stages.values()) <= wall_ns
    lines = [(x.location, x.function, x.phase) for x in run.lines()]
    assert lines[:2] == [(f"{file}:4", "download", "startup"), (f"{file}:13", "upload", "shutdown")]
    # On a busy machine, a longer run can put these costs below a tenth.
    if sum(stages.values()) < 19_000 * MS:
        assert [(x.kind, x.location) for x in faults(run)] == [
            ("slow_start", f"{file}:4"),
            ("slow_shutdown", f"{file}:13"),
        ]
    for text in (summary, commands.recscope("top", directory).stdout):
        assert "stages imports" in text and "lines  script.py:4" in text
    assert "download" in commands.recscope("report", directory, "--lines").stdout
    document = json.loads(commands.recscope("report", directory, "--json").stdout)
    assert (document["stages"], document["lines"][0]) == (stages, run.lines()[0]._asdict())


SUSPENDED = """
import os, sys, time, recscope
recscope.record(sys.argv[1])
for i in range(100):
    if i == 50:
        print(flush=True)
        os.read(0, 1)
    time.sleep(0.005)
    recscope.step()
"""


def test_a_suspension_is_in_no_step_and_no_line(tmp_path):
    command = sys.executable, commands.script(tmp_path, SUSPENDED), tmp_path / "run"
    with commands.background(*command, stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        time.sleep(3)
        os.write(process.stdin.fileno(), b"\n")
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 0
    run = recscope.load(tmp_path / "run")
    assert max(step.duration_ns for step in run.steps()) < 2000 * MS
    assert not [line for line in run.lines() if line.location.endswith(":7") and line.ns > 2e9]
    assert "It was suspended for" in " ".join(
        commands.recscope("report", command[2]).stdout.split()
    )


SAVES_ON_A_THREAD = """\
import threading, time, torch
def save():
    time.sleep(2.5)
def heartbeat():
    time.sleep(100)
model = torch.nn.Linear(4, 4)
for _ in range(20):
    model(torch.ones(4)).sum().backward()
threading.Thread(target=save).start()
threading.Thread(target=heartbeat, daemon=True).start()
"""


def test_a_thread_that_python_waits_for_at_exit_has_the_line(tmp_path):
    script = commands.script(tmp_path, SAVES_ON_A_THREAD)
    commands.recscope("run", "-q", "-o", tmp_path / "run", script)
    found = {each.kind: each.location for each in faults(recscope.load(tmp_path / "run"))}
    assert found["slow_shutdown"] == f"{script}:3"
