"""recscope.record_function as a decorator."""

import asyncio
import functools
import inspect
import pickle
import threading
import types

import pytest
import torch

from recscope import record_function
from support import mark, names, open_at, paths, profile, scopes


@record_function("documented")
def documented(a: int, /, b=2, *, func=3) -> int:
    """Adds."""
    return a + b + func


def test_keeps_the_signature_and_identity():
    assert str(inspect.signature(documented)) == "(a: int, /, b=2, *, func=3) -> int"
    assert (documented.__name__, documented.__doc__) == ("documented", "Adds.")
    assert pickle.loads(pickle.dumps(documented)) is documented
    assert documented(1, func=4) == 7


def test_methods_and_other_callables():
    class Thing:
        @record_function("method")
        def method(self):
            return self

        @record_function("class")
        @classmethod
        def of_class(cls):
            return cls

        @record_function("static")
        @staticmethod
        def static(x):
            return x

    thing, partial = Thing(), record_function("partial")(functools.partial(max, 1))
    with profile() as profiler:
        results = [thing.method(), thing.of_class(), thing.static(1), partial(2)]
    assert results == [thing, Thing, 1, 2]
    assert names(profiler) == ["method", "class", "static", "partial"]


def test_recursion_nests():
    @record_function("f")
    def f(depth):
        if depth:
            f(depth - 1)
        mark(f"leaving {depth}")

    with profile() as profiler:
        f(2)
    assert paths(profiler) == ["f", "f/f", "f/f/f"]
    assert [len(open_at(profiler, f"leaving {depth}")) for depth in range(3)] == [3, 2, 1]


def test_overlapping_threads_each_get_their_own_duration():
    entered, leave = threading.Event(), threading.Event()

    @record_function("work")
    def work(action):
        action()

    second = threading.Thread(target=work, args=[lambda: (entered.set(), leave.wait())])
    config = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    with profile(experimental_config=config) as profiler:
        work(lambda: (second.start(), entered.wait()))
        leave.set()
        second.join()
    a, b = scopes(profiler)
    assert a.start < b.start < a.end < b.end


def test_a_coroutine_lasts_until_it_returns_or_is_cancelled():
    @record_function("request")
    async def request(event):
        await event.wait()
        return 5

    async def main():
        event = asyncio.Event()
        cancelled, finished = (asyncio.create_task(request(event)) for _ in range(2))
        mark("created")
        await asyncio.sleep(0)
        mark("both")
        cancelled.cancel()
        await asyncio.sleep(0)
        mark("one")
        event.set()
        return await finished

    assert inspect.iscoroutinefunction(request)
    with profile() as profiler:
        assert asyncio.run(main()) == 5
        mark("none")
    counts = [len(open_at(profiler, name)) for name in ("created", "both", "one", "none")]
    assert counts == [0, 2, 1, 0]


def test_an_object_whose_call_is_a_coroutine():
    class Handler:
        async def __call__(self):
            mark("inside")

    with profile() as profiler:
        asyncio.run(record_function("handler")(Handler())())
    assert open_at(profiler, "inside") == ["handler"]


@record_function("echo")
def echo():
    try:
        received = yield "first"
        yield received
    except KeyError:
        yield "caught"
    return "result"


def test_a_generator_lasts_from_its_first_resume_to_its_finish():
    assert inspect.isgeneratorfunction(echo)
    with profile() as profiler:
        generator = echo()
        mark("created")
        assert [next(generator), generator.send(1)] == ["first", 1]
        assert generator.throw(KeyError()) == "caught"
        mark("suspended")
        with pytest.raises(StopIteration, match="result"):
            next(generator)
        mark("finished")
    moments = ("created", "suspended", "finished")
    assert [open_at(profiler, name) for name in moments] == [[], ["echo"], []]


def test_interleaved_generators_end_their_own_scopes():
    with profile() as profiler:
        first, second = echo(), echo()
        next(first), next(second)
        first.close()
        del second
        mark("after")
    a, b = scopes(profiler)
    assert a.start < b.start < a.end < b.end
    assert open_at(profiler, "after") == []


def test_a_generator_based_coroutine_stays_awaitable():
    @record_function("old style")
    @types.coroutine
    def old_style():
        yield
        return 3

    async def main():
        return await old_style()

    assert asyncio.run(main()) == 3


def make_stream(log):
    @record_function("stream")
    async def stream():
        try:
            received = yield "first"
            yield received
        except KeyError:
            yield "caught"
        finally:
            await asyncio.sleep(0)
            log.append("cleaned up")

    return stream


def test_an_async_generator_keeps_its_protocol():
    log = []
    stream = make_stream(log)

    async def main():
        items = stream()
        mark("created")
        assert [await anext(items), await items.asend(1)] == ["first", 1]
        assert await items.athrow(KeyError()) == "caught"
        mark("suspended")
        await items.aclose()
        mark("closed")
        assert [item async for item in stream()] == ["first", None]

    assert inspect.isasyncgenfunction(stream)
    with profile() as profiler:
        asyncio.run(main())
    moments = ("created", "suspended", "closed")
    assert [open_at(profiler, name) for name in moments] == [[], ["stream"], []]
    assert log == ["cleaned up"] * 2


def test_an_abandoned_async_generator_is_closed_once_at_shutdown():
    log, kept = [], []

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, error: log.append(error))
        kept.extend(make_stream(log)() for _ in range(10))
        for items in kept:
            await anext(items)

    asyncio.run(main())
    assert log == ["cleaned up"] * 10
