"""Puts a label into the graph that torch.jit.trace, make_fx or a non-strict export records."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch

from recscope._common.names import printable
from recscope._torch import internals

_ops = torch.ops.recscope
# An exported graph has these two operators.
BEGIN_SCOPE, END_SCOPE = _ops._begin_scope.default, _ops._end_scope.default
# A graph from torch.compile has these two: see ops/slots.h.
BEGIN_SLOT, END_SLOT = _ops._begin_slot.default, _ops._end_slot.default
# The backward pass of such a graph has this one: see _compile/inductor_backward.py.
BACKWARD_OF = _ops._backward_of.default
LABEL_OPS = frozenset([BEGIN_SCOPE, END_SCOPE, BEGIN_SLOT, END_SLOT, BACKWARD_OF])


def trace_entry(name: str | bytes, args: str | bytes | None) -> Callable[[], None] | None:
    """Record the entry and return what records the exit, or None if no graph wants labels."""
    if internals.is_exporting_to_onnx():
        return None
    if internals.is_jit_tracing():
        # PyTorch's own operators need no plugin, so labels do not limit where the archive runs.
        ops = torch.ops.profiler
        handle = ops._record_function_enter_new(printable(name), printable(args))
        return functools.partial(ops._record_function_exit._RecordFunction, handle)
    if internals.is_recording_for_the_job():
        scope = new_scope_id()
        BEGIN_SCOPE(printable(name), printable(args), scope)
        return functools.partial(END_SCOPE, scope)
    return None


def new_scope_id() -> int:
    """Return a random id, since a graph may come to contain one that another process exported."""
    return int.from_bytes(os.urandom(8), "little") >> 12


def new_script_state() -> Any:
    """Return what TorchScript keeps a label's open scopes in."""
    return torch.classes.recscope._Label()


internals.never_compile(trace_entry, recursively=True)
