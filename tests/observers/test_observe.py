"""recscope.observe."""

import asyncio
import signal
import sys
import threading
import time

import pytest
import torch

import recscope
from openers import OPENERS
from recscope import observe, record, record_function
from support import jit, run_python


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_sees_every_user_scope(opener):
    entered, exited = [], []
    with observe(entered.append, exited.append):
        with record_function("outer"):
            opener.exit(opener.enter('café "x"', "a=1"))
    inner = entered[1]
    assert (inner.name, inner.args, inner.kind) == ('café "x"', "a=1", "user")
    assert (inner.path, inner.parent.name) == (("outer", 'café "x"'), "outer")
    assert (inner.parent.parent, inner.inputs, inner.duration_ns) == (None, None, None)
    assert inner.thread_id == threading.get_native_id()
    assert [event.name for event in exited] == ['café "x"', "outer"]
    assert 0 < exited[0].duration_ns < exited[1].duration_ns


def test_kinds_inputs_and_sequence_numbers():
    events, x = [], torch.ones(1, 2, 3, requires_grad=True)
    with observe(None, events.append, kinds=("user", "op", "backward"), inputs=True):
        with record_function("forward"):
            y = x * 2
        y.sum().backward()
    forward = next(event for event in events if event.name == "aten::mul")
    (backward,) = (event for event in events if event.name == "MulBackward0")
    assert (forward.kind, forward.path, backward.kind) == (
        "op",
        ("forward", "aten::mul"),
        "backward",
    )
    assert forward.inputs[0] is x and backward.inputs[0].shape == (1, 2, 3)
    assert forward.sequence_nr == backward.sequence_nr >= 0


def test_the_path_has_only_the_kinds_observed():
    @jit.script
    def scripted(x):
        return x.neg()

    events = []
    with observe(events.append, kinds=["script", "op"]), record_function("label"):
        scripted(torch.ones(()))
    assert ("scripted", "aten::neg") in [event.path for event in events]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kinds": ("ops",)}, ValueError, "no kind 'ops'"),
        ({"kinds": ()}, ValueError, "at least one kind"),
        ({"sample": 1.5}, ValueError, "between 0 and 1"),
        ({"sample": float("nan")}, ValueError, "between 0 and 1"),
        ({"on_exit": 3}, TypeError, "not int"),
    ],
)
def test_a_wrong_call_raises_at_once(options, error, message):
    with pytest.raises(error, match=message):
        observe(print, **options)


def test_adding_and_removing_inside_open_scopes():
    log = []
    with record_function("before"):
        observer = observe(lambda e: log.append(f"+{e.name}"), lambda e: log.append(f"-{e.name}"))
    with record_function("during"):
        observer.remove()
    observer.remove()
    assert log == ["+during"]


def test_remove_waits_for_a_callback_on_another_thread():
    inside, log = threading.Event(), []
    observer = observe(lambda _: (inside.set(), time.sleep(0.05), log.append("callback")))
    thread = threading.Thread(target=record_function("work")(int))
    thread.start()
    inside.wait()
    observer.remove()
    assert log == ["callback"]
    thread.join()


def test_sampling_keeps_pairs_and_whole_paths():
    entered, exited = [], []
    with observe(entered.append, exited.append, sample=0.25):
        for index in range(2000):
            with record_function("outer", str(index)), record_function("inner", str(index)):
                pass
    assert 800 < len(entered) < 1200
    assert sorted((e.name, e.args) for e in entered) == sorted((e.name, e.args) for e in exited)
    assert {event.path for event in entered} == {("outer",), ("outer", "inner")}


def test_a_callback_that_misbehaves_does_not_reach_the_job():
    def callback(event):
        with record_function("nested"):
            torch.ones(2).sum()
        raise KeyError(event.name)

    with pytest.warns(RuntimeWarning, match="KeyError: 'job'") as caught:
        with observe(callback, callback, kinds=("user", "op")) as observer:
            with pytest.raises(IndexError), record_function("job"):
                raise IndexError
    assert (observer.errors, len(caught)) == (2, 1)


def test_ctrl_c_in_a_callback_reaches_the_job():
    with observe(lambda _: signal.raise_signal(signal.SIGINT)), pytest.raises(KeyboardInterrupt):
        with record_function("job"):
            time.sleep(1)


def leave(*_):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    sys.exit(3)


def time_out(number, frame):
    del number, frame
    raise TimeoutError(3)


@pytest.fixture(params=[(leave, SystemExit), (time_out, TimeoutError)], ids=["exit", "timeout"])
def handlers_error(request):
    """What SIGUSR1 now raises."""
    handler, error = request.param
    previous = signal.signal(signal.SIGUSR1, handler)
    yield error
    signal.signal(signal.SIGUSR1, previous)


def send_signal(*_):
    signal.raise_signal(signal.SIGUSR1)


def test_what_a_signal_handler_raises_in_a_callback_reaches_the_job(handlers_error):
    with observe(send_signal, lambda _: None) as observer, pytest.raises(handlers_error) as caught:
        with record_function("job"):
            pass
        time.sleep(0)
    assert (caught.value.args, observer.errors) == ((3,), 0)


def test_what_a_signal_handler_raises_while_the_task_is_looked_up_reaches_the_job(
    handlers_error, monkeypatch, tmp_path
):
    async def job():
        with monkeypatch.context() as patch, pytest.raises(handlers_error):
            patch.setattr(asyncio, "current_task", send_signal)
            with record_function("job"):
                patch.undo()
            time.sleep(0)

    with record(tmp_path):
        asyncio.run(job())


def test_a_task_that_has_ended_is_forgotten():
    from recscope._labels.tasks import _ids

    async def job():
        for _ in range(2):
            with record_function("job"):
                await asyncio.sleep(0)
        return len(_ids)

    with observe(lambda _: None):
        assert len({asyncio.run(job()) for _ in range(5)}) == 1


def test_a_function_that_is_given_a_frame_is_no_signal_handler():
    def describe(frame):
        raise KeyError(frame.f_lineno)

    with pytest.warns(RuntimeWarning, match="KeyError"):
        with observe(lambda _: describe(sys._getframe())) as observer, record_function("job"):
            time.sleep(0)
    assert observer.errors == 1


def test_a_callback_cannot_exit_the_job():
    with pytest.warns(RuntimeWarning, match="SystemExit"), observe(sys.exit) as observer:
        with record_function("job"):
            time.sleep(0)
    assert observer.errors == 1


def test_tasks_and_generators_have_their_own_nesting():
    @record_function("items")
    def items():
        with record_function("item"):
            yield

    async def task(name):
        with record_function(name):
            await asyncio.sleep(0)
            for _ in items():
                with torch.profiler.record_function("work"):
                    await asyncio.sleep(0)

    async def main():
        await asyncio.gather(task("a"), task("b"))

    paths = set()
    with observe(lambda event: paths.add("/".join(event.path))):
        asyncio.run(main())
    assert paths == {
        name + rest for name in "ab" for rest in ("", "/items", "/items/item", "/work")
    }


def test_exiting_and_forking_with_observed_threads_running():
    result = run_python(
        """
        import os, sys, threading, time
        from recscope import observe, record_function

        def spin():
            while True:
                with record_function("daemon"):
                    pass

        observer = observe(lambda _: time.sleep(0.001), id)
        threading.Thread(target=spin, daemon=True).start()
        for _ in range(10):
            time.sleep(0.003)
            if os.fork() == 0:
                observer.remove()
                os._exit(0)
            assert os.wait()[1] == 0
        sys.exit(7)
        """,
        check=False,
    )
    assert result.returncode == 7, result.stderr


def test_torch_ops_alone_can_observe_record_and_load(tmp_path):
    run_python(
        """
        import sys, torch
        torch.ops.load_library(sys.argv[1])
        ops = torch.ops.recscope
        queue = ops.observe(capacity=1)
        ops.record("~/run", step="outer")
        with torch.profiler.record_function("outer"), torch.profiler.record_function("inner", "a"):
            pass
        ops.stop_recording()
        queue.remove()
        ((path, args, kind, *_),) = queue.take()
        assert (path, args, kind, queue.dropped()) == (["outer", "inner"], "a", "user", 1)
        rows = [(path, numbers["count"]) for path, numbers in zip(*ops.load(sys.argv[2]))]
        assert rows == [(["outer"], 1), (["outer", "inner"], 1)] and "recscope" not in sys.modules
        """,
        recscope.library_path(),
        tmp_path / "run",
        HOME=str(tmp_path),
    )
    assert [step.index for step in recscope.load(tmp_path / "run").steps()] == [0]
