"""Puts a label into the graph that torch.jit.trace or non-strict torch.export is recording."""

import functools
import threading
from collections.abc import Callable

import torch

from recscope import _torch_private
from recscope._C import record_function
from recscope._compilers import BEGIN_SCOPE, END_SCOPE


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()


def trace_entry(label: record_function) -> Callable[[], None] | None:
    """Record the entry and return what records the exit, or None if no graph wants labels."""
    if _torch_private.is_exporting_to_onnx():
        return None
    if _torch_private.is_jit_tracing():
        # These need no plugin, so labels do not limit where the archive runs.
        ops = torch.ops.profiler
        handle = ops._record_function_enter_new(printable(label.name), printable(label.args))
        return functools.partial(ops._record_function_exit._RecordFunction, handle)
    if _torch_private.is_recording_an_export():
        name, depth = printable(label.name), _nesting.depth
        BEGIN_SCOPE(name, printable(label.args), depth)
        _nesting.depth += 1
        return functools.partial(_trace_exit, name, depth)
    return None


def _trace_exit(name: str, depth: int) -> None:
    _nesting.depth -= 1
    END_SCOPE(name, depth)


def printable(text: str | bytes | None) -> str | None:
    """Return a name or args as a plain str that a saved graph can hold."""
    if text is None:
        return None
    encoded = text if isinstance(text, bytes) else text.encode(errors="backslashreplace")
    return encoded.decode(errors="backslashreplace").replace("\0", "\\x00")


_torch_private.never_compile(trace_entry, _trace_exit, recursively=True)
