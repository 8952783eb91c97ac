"""Makes compiling a phase. Where every module has a scope, compiling gets one too, or it would
pass for the model's time.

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
    """Gives the outermost of a thread's nested phases of compiling a scope."""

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
    """The metrics span a whole compilation, with the labels that Dynamo gives its own phases."""
    _phases.__enter__()
    return original(metrics)


def end_metrics(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    try:
        original(*args, **kwargs)
    finally:
        _phases.__exit__()


@contextlib.contextmanager
def with_callbacks(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[None]:
    """The callbacks also span what is put off until a graph runs, such as autotuning."""
    with _phases, original(*args, **kwargs):
        yield


never_compile(inspect.unwrap(with_callbacks), recursively=True)
