"""Where every module has a scope, compiling gets one too, or it would pass for the model's time.

`torch.compiler.reset` would drop a callback, and Dynamo would trace a wrapper made by `around`.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo.callback import callback_handler
from torch._dynamo.metrics_context import MetricsContext

from recscope._automatic_labels import labels_every_module
from recscope._C import record_function
from recscope._snapshot import COMPILING
from recscope._torch_private import never_compile

_LABEL = record_function(COMPILING)


class _Phases(threading.local):
    """Gives the outermost of a thread's nested phases of compiling a scope."""

    depth = 0
    has_scope = False

    def __enter__(self) -> None:
        self.depth += 1
        if self.depth == 1:
            self.has_scope = labels_every_module() and not torch.compiler.is_exporting()
            if self.has_scope:
                _LABEL.__enter__()

    def __exit__(self, *exc_info: object) -> None:
        self.depth -= 1
        if self.depth == 0 and self.has_scope:
            _LABEL.__exit__(None, None, None)


def install() -> None:
    phases = _Phases()
    begin, end = MetricsContext.__enter__, MetricsContext.__exit__
    with_callbacks = callback_handler.install_callbacks

    # The metrics span a whole compilation, with the labels that Dynamo gives its own phases.
    def begin_metrics(metrics: MetricsContext) -> MetricsContext:
        phases.__enter__()
        return begin(metrics)

    def end_metrics(metrics: MetricsContext, *exc_info: Any) -> None:
        try:
            end(metrics, *exc_info)
        finally:
            phases.__exit__()

    # The callbacks also span what is put off until a graph runs, such as autotuning.
    def install_callbacks(*args: Any, **kwargs: Any) -> Iterator[None]:
        with phases, with_callbacks(*args, **kwargs):
            yield

    never_compile(begin_metrics, end_metrics, install_callbacks, recursively=True)
    MetricsContext.__enter__ = begin_metrics  # type: ignore[assignment]
    MetricsContext.__exit__ = end_metrics  # type: ignore[method-assign]
    vars(callback_handler)["install_callbacks"] = contextlib.contextmanager(install_callbacks)
