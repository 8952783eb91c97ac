"""Teaches Dynamo label_modules. It traces past the descriptor that opens a module's scope."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.variables.functions import UserMethodVariable
from torch._dynamo.variables.nn_module import NNModuleVariable, UnspecializedNNModuleVariable

from recscope._automatic_labels import label_if_automatic
from recscope._modules import LABEL_KEY
from recscope._torch_private.dynamo_text import is_exporting
from recscope._torch_private.dynamo_variables import LabelVariable
from recscope._torch_private.patching import around

# On a frame's translator: the module whose call it is tracing.
_CALLING = "_recscope_calling"


def install() -> None:
    around(UnspecializedNNModuleVariable, "call_function", _call_module)
    around(NNModuleVariable, "call_function", _call_module)
    around(UserMethodVariable, "call_function", _call_method)


def _call_module(original: Callable[..., Any], module: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    return _in_scope(module, tx, lambda: original(module, tx, args, kwargs))


def _call_method(original: Callable[..., Any], method: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """`module.__call__(x)`, as code that checkpoints a module often has it."""
    call = functools.partial(original, method, tx, args, kwargs)
    for owner in method.self_args():
        is_module = isinstance(owner, UnspecializedNNModuleVariable)
        if is_module and method.get_function() is type(owner.value).__call__:
            return _in_scope(owner, tx, call)
    return call()


def _in_scope(module: Any, tx: Any, call: Callable[[], Any]) -> Any:
    outer = getattr(tx, _CALLING, None)
    # Dynamo may turn either way to call a module into the other.
    label = None if outer is module.value else _label_of(module, tx)
    if label is None:
        return call()
    setattr(tx, _CALLING, module.value)
    try:
        return label.run(tx, call)
    finally:
        setattr(tx, _CALLING, outer)


def _label_of(module: Any, tx: Any) -> Any:
    state = vars(module.value)
    source = None
    if module.source is not None and not is_exporting(tx):
        label_if_automatic(module.value)
        # So that adding or removing labels takes effect on a model that has been compiled.
        if LABEL_KEY in state:
            source = AttrSource(module.source, LABEL_KEY)
            install_guard(source.make_guard(GuardBuilder.TYPE_MATCH))
        else:
            absent = functools.partial(GuardBuilder.NOT_PRESENT_IN_GENERIC_DICT, attr=LABEL_KEY)
            install_guard(module.source.make_guard(absent))
    label = state.get(LABEL_KEY)
    if label is None or _stays_a_call(module) or (label.is_automatic and is_exporting(tx)):
        return None
    return LabelVariable.of(label.scope, source and AttrSource(source, "scope"))


def _stays_a_call(module: Any) -> bool:
    """Whether the graph will call the module itself, which then opens its own scope."""
    is_builtin = type(module.value).__module__.startswith(("torch.nn.", "torch.ao."))
    is_unrolled = isinstance(module.value, torch.nn.Sequential)
    return type(module) is NNModuleVariable and is_builtin and not is_unrolled
