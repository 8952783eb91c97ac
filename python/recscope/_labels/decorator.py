"""record_function as a decorator: one scope for each call, from start to finish."""

import copy
import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any

from torch.compiler import is_dynamo_compiling

from recscope._C import record_function
from recscope._torch import internals

Function = Callable[..., Any]


def decorate(label: record_function, func: Any) -> Any:
    if isinstance(func, (staticmethod, classmethod)):
        return type(func)(decorate(label, func.__func__))
    if not callable(func):
        raise TypeError(f"{label!r} decorates a function, not {type(func).__name__}")
    body = (
        func
        if inspect.isroutine(func) or isinstance(func, functools.partial)
        else type(func).__call__
    )
    if inspect.isasyncgenfunction(body):
        wrapper = _async_generator(label, func)
    elif inspect.iscoroutinefunction(body):
        wrapper = _coroutine(label, func)
    elif inspect.isgeneratorfunction(body):
        wrapper = _generator(label, func)
    else:
        wrapper = _plain(label, func)
    return functools.wraps(func)(_fit_for_compilers(wrapper, func))


def decorate_while_tracing(label: record_function, func: Function) -> Function:
    """Decorate a function that is defined inside a compiled one, in code that Dynamo can trace."""
    return _plain(label, func)


def _fit_for_compilers(wrapper: Any, func: Function) -> Any:
    if inspect.isfunction(func) and not (func.__module__ or "").startswith("torch."):
        # Dynamo runs the wrapper's frame uncompiled, and compiles `func` as it would with no label.
        internals.never_compile(wrapper)
        code = wrapper.__code__
    else:
        # Dynamo compiles any other callable only by inlining it into the wrapper. Each wrapper gets
        # its own code object, because Dynamo caches by that, and gives up on one that has been
        # recompiled a few times.
        code = wrapper.__code__.replace()
    # TorchScript compiles the source of `func`, with the globals of its wrapper.
    source = func if hasattr(func, "__globals__") and not code.co_names else wrapper
    return types.FunctionType(code, source.__globals__, closure=wrapper.__closure__)


def _unshared(label: record_function) -> record_function:
    """Copy `label`. Calls that suspend interleave on one thread, so each needs its own."""
    if type(label) is record_function:
        return record_function(label.name, label.args)
    return copy.copy(label)


class _Suspended:
    """While a generator has yielded, its scope is no parent of its consumer's."""

    def __init__(self, scope: record_function) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._scope._suspend()

    def __exit__(self, *_: object) -> None:
        self._scope._resume()


internals.never_compile(_Suspended.__init__, _Suspended.__enter__, _Suspended.__exit__)


def _plain(label: record_function, func: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with label:
            return func(*args, **kwargs)

    return wrapper


def _coroutine(label: record_function, func: Function) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with _unshared(label):
            return await func(*args, **kwargs)

    return wrapper


def _generator(label: record_function, func: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        scope = _unshared(label)
        with scope:
            inner = func(*args, **kwargs)
            if is_dynamo_compiling():  # A graph has no suspended scopes.
                return (yield from inner)
            resume, argument = inner.send, None
            while True:
                try:
                    value = resume(argument)
                except StopIteration as stop:
                    return stop.value
                try:
                    with _Suspended(scope):
                        resume, argument = inner.send, (yield value)
                except GeneratorExit:
                    inner.close()
                    raise
                except BaseException as error:
                    resume, argument = inner.throw, error

    code = getattr(func, "__code__", None)
    awaitable = code is not None and code.co_flags & inspect.CO_ITERABLE_COROUTINE
    return types.coroutine(wrapper) if awaitable else wrapper


def _async_generator(label: record_function, func: Function) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        scope = _unshared(label)
        with scope:
            inner = func(*args, **kwargs)
            step = _first_step(inner)
            while True:
                try:
                    value = await step
                except StopAsyncIteration:
                    return
                try:
                    with _Suspended(scope):
                        step = inner.asend((yield value))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    step = inner.athrow(error)

    return wrapper


def _first_step(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Start `inner` without registering it with the event loop.

    At shutdown, the loop would otherwise close it at the same time as the wrapper does.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
