"""Puts a label into the graph that torch.jit.trace or non-strict torch.export is recording."""

import functools
import secrets
from collections.abc import Callable

import torch

from recscope import _torch_private
from recscope._C import record_function
from recscope._compilers import BEGIN_SCOPE, END_SCOPE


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
        scope = new_scope_id()
        BEGIN_SCOPE(printable(label.name), printable(label.args), scope)
        return functools.partial(END_SCOPE, scope)
    return None


def new_scope_id() -> int:
    """Random, since a graph may come to contain one that another process exported."""
    return secrets.randbits(52)


def printable(text: str | bytes | None) -> str | None:
    """Return a name or args as a plain str that a saved graph can hold."""
    if text is None:
        return None
    encoded = text if isinstance(text, bytes) else text.encode(errors="backslashreplace")
    return encoded.decode(errors="backslashreplace").replace("\0", "\\x00")


_torch_private.never_compile(trace_entry, recursively=True)
