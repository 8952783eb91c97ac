"""Makes the work that a scope hands to a task or a thread pool appear under that scope.

The recorder keeps each context's innermost scope in a ContextVar. asyncio, anyio and asgiref copy
the context into the work that they start. `ThreadPoolExecutor` does not, so it is patched.
"""

import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from recscope import _C
from recscope._torch import patching

_handed: contextvars.ContextVar[object] = contextvars.ContextVar("recscope_scope", default=None)
_is_on = False


def _submit(
    original: Callable[..., Any], pool: Executor, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    # A pool of interpreters would have to pickle the scope.
    if _is_on and type(pool).__module__ != "concurrent.futures.interpreter":
        # Only the scope is passed on. The job's own context variables are not copied, just as
        # without recscope.
        function = functools.partial(_C.call_under, _handed.get(), function)
    return original(pool, function, *args, **kwargs)


@functools.cache
def _patch_thread_pools() -> None:
    target = "concurrent.futures:ThreadPoolExecutor.submit"
    patching.apply("following thread pools", [patching.Patch(target, "self, fn, ...", _submit)])


def follow(is_on: bool) -> None:
    global _is_on
    _is_on = is_on
    if is_on:
        _patch_thread_pools()
    _C.follow_tasks(_handed if is_on else None)
