"""recscope.record_function as a context manager."""

import asyncio
import contextlib
import copy
import enum
import inspect
import pickle
import sys
import threading
import weakref

import pytest
import torch

from recscope import record_function
from support import jit, let_forks_finish, mark, names, open_at, paths, profile, scopes


class Phase(str, enum.Enum):
    TRAIN = "train"


class Tagged(record_function):
    __slots__ = ("tag",)

    def __init__(self, tag):
        super().__init__(f"tag:{tag}")
        self.tag = tag

    def __enter__(self):
        super().__enter__()
        return self.tag


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        (("train",), {}),
        (("train", None), {}),
        (("train", "a=1"), {}),
        (("train",), {"args": "a=1"}),
        ((), {"args": "a=1", "name": "train"}),
        ((Phase.TRAIN,), {}),
        ((b"train", b"a=1"), {}),
    ],
)
def test_takes_what_the_stock_label_takes(args, kwargs):
    with profile() as profiler:
        with torch.profiler.record_function(*args, **kwargs) as stock:
            with record_function(*args, **kwargs) as ours:
                pass
    assert (ours.name, ours.args) == (stock.name, stock.args)
    assert paths(profiler) == ["train", "train/train"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: record_function(), "missing required argument 'name'"),
        (lambda: record_function(3), "name must be a str, not int"),
        (lambda: record_function(name=None), "name must be a str, not NoneType"),
        (lambda: record_function(len), r'write @record_function\("name"\)'),
        (lambda: record_function("a", 3), "args must be a str or None, not int"),
        (lambda: record_function("a", "b", "c"), "at most 2 arguments"),
        (lambda: record_function("a", node=1), "node"),
        (lambda: setattr(record_function("a"), "name", 3), "name must be a str"),
        (lambda: delattr(record_function("a"), "args"), "args must be a str"),
        (lambda: record_function("a").__exit__(), "takes 3 arguments"),
        (lambda: record_function("a").__enter__(x=1), "no keyword arguments"),
        (lambda: record_function.__enter__(3), "doesn't apply to a 'int'"),
        (lambda: record_function("a")(3), "decorates a function, not int"),
    ],
)
def test_a_wrong_call_raises_at_once(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_lone_surrogate_is_escaped():
    with profile(record_shapes=True) as profiler, record_function("a\udc80", "b\udc80"):
        pass
    assert names(profiler) == ["a\\udc80"]


def test_an_exception_passes_through_and_ends_the_scope():
    with profile() as profiler:
        with pytest.raises(KeyError), record_function("failing"):
            raise KeyError
        mark("after")
    assert open_at(profiler, "after") == []


def test_one_label_can_be_renamed_reused_and_nested():
    label = record_function("a")
    with profile() as profiler:
        with label:
            label.name = "b"
            with label:
                pass
            mark("between")
        with contextlib.ExitStack() as stack:
            assert stack.enter_context(label) is label
    assert (paths(profiler), open_at(profiler, "between")) == (["a", "a/b", "b"], ["a"])


def test_an_unobserved_entry_does_not_end_an_observed_one():
    label = record_function("outer")
    with profile() as profiler, label:
        torch.autograd._enable_record_function(False)
        with label:
            pass
        torch.autograd._enable_record_function(True)
        mark("still inside")
    assert open_at(profiler, "still inside") == ["outer"]


def test_threads_that_share_a_label_end_their_own_scopes():
    label, entered, leave = record_function("shared"), threading.Event(), threading.Event()

    def other():
        with label:
            entered.set()
            leave.wait()

    thread = threading.Thread(target=other)
    with profile() as profiler:
        with label:
            thread.start()
            entered.wait()
        mark("after")
        leave.set()
        thread.join()
    assert open_at(profiler, "after") == []


def test_tasks_that_share_a_label_end_their_own_scopes():
    label = record_function("shared")

    async def task(turns):
        with label:
            for _ in range(turns):
                await asyncio.sleep(0)

    async def main():
        await asyncio.gather(task(1), task(5))

    with profile() as profiler:
        asyncio.run(main())
    first, second = scopes(profiler)
    assert second.start < first.end < second.end


def test_generators_that_share_a_label_end_their_own_scopes():
    label = record_function("shared")

    def generator():
        with label:
            yield

    with profile() as profiler:
        generators = [generator(), generator()]
        for each in generators * 2:
            next(each, None)
    first, second = scopes(profiler)
    assert second.start < first.end < second.end


def test_copies_pickles_and_subclasses():
    for original in (record_function("a", "b"), Tagged(1)):
        for clone in (copy.copy(original), pickle.loads(pickle.dumps(original))):
            assert (type(clone), repr(clone)) == (type(original), repr(original))
    with profile() as profiler, copy.deepcopy(Tagged(2)) as tag:
        pass
    assert (tag, names(profiler)) == (2, ["tag:2"])


def test_introspection():
    label = record_function("a", "b")
    assert repr(label) == "record_function('a', 'b')"
    assert str(inspect.signature(record_function)) == "(name, args=None)"
    assert label.__enter__.__self__ is label
    assert isinstance(label, contextlib.AbstractContextManager)


def test_holds_no_reference_afterwards():
    name = "".join(["na", "me"])
    before = sys.getrefcount(name)
    with record_function(name, args=name) as label:
        reference = weakref.ref(label)
    del label
    assert (reference(), sys.getrefcount(name)) == (None, before)


def test_a_future_outlasts_the_block_and_keeps_its_exception():
    future = torch.futures.Future()
    with profile() as profiler:
        with record_function("call") as label:
            chained = label._call_end_callbacks_on_future(future)
            with pytest.raises(RuntimeError, match="only be called once"):
                label._call_end_callbacks_on_future(future)
        mark("pending")
        future.set_exception(KeyError("boom"))
        mark("done")
    assert (open_at(profiler, "pending"), open_at(profiler, "done")) == (["call"], [])
    with pytest.raises(KeyError, match="boom"):
        chained.wait()


def test_a_future_needs_an_entered_label_and_a_torch_future():
    with pytest.raises(RuntimeError, match="entered"):
        record_function("a")._call_end_callbacks_on_future(torch.futures.Future())
    with profile() as profiler, record_function("a") as label:
        with pytest.raises(TypeError, match="torch future, not int"):
            label._call_end_callbacks_on_future(3)
        mark("still inside")
    assert open_at(profiler, "still inside") == ["a"]


def test_a_future_keeps_its_torchscript_type():
    @jit.script
    def start(x: torch.Tensor):
        return torch.jit._fork(torch.neg, x)

    @jit.script
    def finish(future: torch.jit.Future[torch.Tensor]):
        return torch.jit._wait(future) + 1

    with profile() as profiler:
        with record_function("call") as label:
            chained = label._call_end_callbacks_on_future(start(torch.tensor(3)))
        assert finish(chained) == -2
        mark("done")
        let_forks_finish()
    assert (names(profiler), open_at(profiler, "done")) == (["call"], [])
