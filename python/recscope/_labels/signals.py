"""Python runs a signal's handler in whatever code comes next, which may be code that the plugin
called. What the handler raises there is meant for the job."""

import functools
import inspect
import itertools
import signal
import threading
import traceback
from types import CodeType, FrameType
from typing import Any

from recscope._torch import internals

_SIGNALS = frozenset(signal.Signals)


def is_from_a_handler(error: BaseException) -> bool:
    """Whether a signal handler of the job's raised `error`."""
    if isinstance(error, KeyboardInterrupt):
        return True
    if threading.current_thread() is not threading.main_thread():
        return False
    installed = set(map(_code_of, filter(callable, map(signal.getsignal, _SIGNALS))))
    return any(
        frame.f_code in installed or _was_called_as_a_handler(frame)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _code_of(handler: Any) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    function = handler if inspect.isroutine(handler) else type(handler).__call__
    return getattr(function, "__code__", None)


def _was_called_as_a_handler(frame: FrameType) -> bool:
    """Recognize a handler that has uninstalled itself, by its arguments.

    They are a signal's number and the frame that was interrupted.
    """
    names, rest, _, values = inspect.getargvalues(frame)
    arguments = [values.get(name) for name in names]
    if rest is not None and isinstance(values.get(rest), tuple):
        arguments += values[rest]
    return frame.f_back is not None and any(
        isinstance(number, int) and number in _SIGNALS and interrupted is frame.f_back
        for number, interrupted in itertools.pairwise(arguments)
    )


internals.never_compile(is_from_a_handler, recursively=True)
