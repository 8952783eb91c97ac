"""Introduces labels to PyTorch's compilers, each when it is first imported."""

import functools
import importlib
import os
import warnings

import torch

from recscope import _script, _torch_private
from recscope._import_hook import when_imported

_ops = torch.ops.recscope
# An exported graph has these two.
BEGIN_SCOPE, END_SCOPE = _ops._begin_scope.default, _ops._end_scope.default
# A graph from torch.compile has these: see ops/slot_table.h.
BEGIN_SLOT, END_SLOT = _ops._begin_slot.default, _ops._end_slot.default
LABEL_OPS = frozenset([BEGIN_SCOPE, END_SCOPE, BEGIN_SLOT, END_SLOT])

# Compiled code is guarded on this, so changing it recompiles.
is_fenced = os.environ.get("RECSCOPE_FENCE_COMPILED_SCOPES") == "1"


def fence_compiled_scopes(fenced: bool = True) -> bool:
    """Make each scope under Inductor enclose its own work, at the price of fusion across labels.

    Return the previous setting.
    """
    global is_fenced
    previous, is_fenced = is_fenced, bool(fenced)
    return previous


@functools.cache
def report_once(message: str) -> None:
    warnings.warn(f"recscope: {message}", stacklevel=1)


def install() -> None:
    for op in LABEL_OPS:
        _torch_private.keep_in_graphs(op)
    # Only where they must: effects turn off the compile caches and upset DDP's splitting.
    for op in (BEGIN_SCOPE, END_SCOPE):
        _torch_private.order_as_effect(op)
    _script.install()
    for trigger, module in _torch_private.COMPILER_EXTENSIONS.items():
        when_imported(trigger, functools.partial(_extend, trigger, module))


def _extend(trigger: str, module: str) -> None:
    # This runs inside the user's import, which a change in PyTorch must not break.
    try:
        importlib.import_module(module).install()
    except Exception as error:
        report_once(f"cannot extend {trigger} of torch {torch.__version__}: {error!r}")
