"""Marks the time spent compiling as a phase.

Under `run --modules` it gets a scope too, because it would otherwise count as the model's time.
Dynamo has callbacks for this, but `torch.compiler.reset` drops them.
"""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from recscope._C import Phase, begin_phase, end_phase, record_function
from recscope._common.names import COMPILING
from recscope._labels import automatic
from recscope._torch.internals import never_compile

_LABEL = record_function(COMPILING)


class _Phases(threading.local):
    """Marks a thread's outermost compilation as a phase, and if need be as a scope."""

    depth = 0
    has_scope = False
    token = 0

    def __enter__(self) -> None:
        self.depth += 1
        if self.depth == 1:
            self.token = begin_phase(Phase.COMPILE)
            self.has_scope = automatic.is_on and not torch.compiler.is_exporting()
            if self.has_scope:
                _LABEL.__enter__()

    def __exit__(self, *exc_info: object) -> None:
        self.depth -= 1
        if self.depth == 0 and self.has_scope:
            _LABEL.__exit__(None, None, None)
        if self.depth == 0 and self.token:
            end_phase(self.token)


_phases = _Phases()


def begin_metrics(original: Callable[..., Any], metrics: Any) -> Any:
    """Dynamo's metrics context spans a whole compilation, including Dynamo's own labels."""
    _phases.__enter__()
    return original(metrics)


def end_metrics(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    try:
        original(*args, **kwargs)
    finally:
        _phases.__exit__()


@contextlib.contextmanager
def with_callbacks(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[None]:
    """Dynamo's callbacks also span work that is put off until a graph runs, such as autotuning."""
    with _phases, original(*args, **kwargs):
        yield


never_compile(inspect.unwrap(with_callbacks), recursively=True)
