"""Teaches Dynamo the labels of modules, since it traces past the descriptor that opens them.

A graph does not hold a module's label. It has a slot, which the compiled code fills from the module
that it is called with, so one graph serves every instance of a model.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.guards import GuardManagerType, get_verbose_code_parts, install_guard
from torch._dynamo.variables.nn_module import NNModuleVariable, UnspecializedNNModuleVariable

from recscope import _C
from recscope._compile.dynamo_graph import GraphLabels, backend_keeps_labels
from recscope._compile.dynamo_text import is_exporting
from recscope._compile.dynamo_variables import (
    LabelVariable,
    OpenScope,
    SlotScope,
    enclosing_operator,
)
from recscope._labels import automatic
from recscope._torch.internals import is_made_by_a_compiler

# The attribute of a frame's translator that holds the module whose call it is tracing.
_CALLING = "_recscope_calling"


class _Thread(threading.local):
    is_capturing_to_save = False


_thread = _Thread()


def capture_to_save(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Note that the graph is being captured to be saved, as by ahead-of-time compilation."""
    outer, _thread.is_capturing_to_save = _thread.is_capturing_to_save, True
    try:
        return original(*args, **kwargs)
    finally:
        _thread.is_capturing_to_save = outer


def call_module(original: Callable[..., Any], module: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    return _in_scope(module, tx, lambda: original(module, tx, args, kwargs))


def call_method(original: Callable[..., Any], method: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """Handle an explicit `module.__call__(x)`, which is common in code that checkpoints."""
    call = functools.partial(original, method, tx, args, kwargs)
    for owner in method.self_args():
        is_module = isinstance(owner, UnspecializedNNModuleVariable)
        if is_module and method.get_function() is type(owner.value).__call__:
            return _in_scope(owner, tx, call)
    return call()


def _in_scope(module: Any, tx: Any, call: Callable[[], Any]) -> Any:
    """Trace `call` inside the module's scope.

    If the graph breaks in the call, Dynamo discards all of this and makes the call uncompiled, and
    the module then opens its scope as usual.
    """
    outer = getattr(tx, _CALLING, None)
    # Dynamo may trace `module(x)` as `module.__call__(x)`, or the reverse. The scope opens once.
    scope = None if outer is module.value else _begin(module, tx)
    if scope is None:
        return call()
    setattr(tx, _CALLING, module.value)
    try:
        return call()
    finally:
        setattr(tx, _CALLING, outer)
        scope.end(tx)


def _begin(module: Any, tx: Any) -> OpenScope | None:
    label = _C.module_label(module.value)
    name = None if label is None or label.is_automatic else label.name
    # A saved graph must run without recscope, unless the program has asked for labels.
    is_saved = _thread.is_capturing_to_save or tx.output.package is not None
    has_no_slot = is_exporting(tx) or module.source is None or enclosing_operator(tx) is not None
    if not (automatic.is_on or is_saved or has_no_slot):
        # The guard makes adding or removing labels take effect on a model that is already compiled.
        guard = _guard_labelled if label is not None else _guard_unlabelled
        install_guard(module.source.make_guard(guard))
    # A module that stays a call opens its own scope. That fails in an export, which calls a copy of
    # the module, and a copy has no label.
    if _stays_a_call(module) and not is_exporting(tx):
        return None
    if name is not None and has_no_slot:
        return LabelVariable.of(_C.record_function(name), None).begin(tx)
    is_hidden = name is None and not backend_keeps_labels(tx.output)
    if name is None:
        if not automatic.is_on or is_exporting(tx) or is_made_by_a_compiler(module.value):
            return None
        if is_saved or has_no_slot or (is_hidden and tx.output.current_tracer.parent is not None):
            automatic.count_dropped_label()
            return None
    labels = GraphLabels.of(tx)
    slot = labels.begin(lambda codegen: codegen(module.source))
    if is_hidden:
        labels.hidden_slots.add(slot)
    return SlotScope(labels, slot)


def _guard_labelled(builder: Any, guard: Any) -> None:
    _add_guard(builder, guard, has_label=True)


def _guard_unlabelled(builder: Any, guard: Any) -> None:
    _add_guard(builder, guard, has_label=False)


def _add_guard(builder: Any, guard: Any, has_label: bool) -> None:
    # Dynamo may skip the guards of a module whose attributes are unchanged, but never a lambda's.
    code = f"recscope has labelled {guard.name}"
    manager = builder.get_guard_manager(guard).lambda_manager(
        _C.has_module_label, code, has_label, GuardManagerType.GUARD_MANAGER
    )
    add = manager.add_true_match_guard if has_label else manager.add_false_match_guard
    parts = get_verbose_code_parts(f"({code}) is {has_label}", guard)
    try:
        add(parts, guard.user_stack)
    except TypeError:  # Earlier releases take no stack.
        add(parts)


def _stays_a_call(module: Any) -> bool:
    """Whether the graph will call the module itself, which then opens its own scope."""
    is_builtin = type(module.value).__module__.startswith(("torch.nn.", "torch.ao."))
    is_unrolled = isinstance(module.value, torch.nn.Sequential)
    return type(module) is NNModuleVariable and is_builtin and not is_unrolled
