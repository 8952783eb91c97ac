"""Teaches Dynamo record_function and label_modules."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslatorBase
from torch._dynamo.variables.builder import SourcelessBuilder, VariableBuilder
from torch._dynamo.variables.nn_module import NNModuleVariable, UnspecializedNNModuleVariable
from torch._dynamo.variables.user_defined import UserDefinedClassVariable

from recscope._automatic_labels import label_if_automatic
from recscope._C import record_function
from recscope._graph_break import Resumed
from recscope._modules import LABEL_KEY
from recscope._torch_private import dynamo_compiling
from recscope._torch_private.dynamo_text import (
    NO_ARGS,
    Text,
    convert_value,
    format_value,
    is_exporting,
)
from recscope._torch_private.dynamo_variables import LabelVariable, ResumedVariable
from recscope._torch_private.patching import around


def install() -> None:
    around(VariableBuilder, "_wrap", _wrap)
    around(SourcelessBuilder, "create", _wrap_sourceless)
    around(UserDefinedClassVariable, "call_function", _construct)
    around(InstructionTranslatorBase, "_format_value", format_value)
    around(InstructionTranslatorBase, "_convert_value", convert_value)
    around(UnspecializedNNModuleVariable, "call_function", _call_module)
    around(NNModuleVariable, "call_function", _call_module)
    dynamo_compiling.install()


def _wrap(original: Callable[..., Any], builder: Any, value: Any) -> Any:
    if type(value) not in (record_function, Resumed):
        return original(builder, value)
    builder.install_guards(GuardBuilder.TYPE_MATCH)
    if type(value) is Resumed:
        return ResumedVariable(value, source=builder.source)
    return LabelVariable.of(value, builder.source)


def _wrap_sourceless(original: Callable[..., Any], tx: Any, value: Any) -> Any:
    return LabelVariable.of(value, None) if type(value) is record_function else original(tx, value)


def _construct(original: Callable[..., Any], cls: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    if cls.value is record_function:
        given = {**dict(zip(("name", "args"), args, strict=False)), **kwargs}
        is_valid = len(given) == len(args) + len(kwargs) and {"name"} <= {*given} <= {
            "name",
            "args",
        }
        if is_valid:
            text = Text(given["args"]) if "args" in given else NO_ARGS
            return LabelVariable(Text(given["name"]), text)
    return original(cls, tx, args, kwargs)


def _call_module(original: Callable[..., Any], module: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """Dynamo goes straight to `forward`, past the descriptor that opens the scope."""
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
        return original(module, tx, args, kwargs)
    variable = LabelVariable.of(label.scope, source and AttrSource(source, "scope"))
    return variable.run(tx, lambda: original(module, tx, args, kwargs))


def _stays_a_call(module: Any) -> bool:
    """Whether the graph will call the module itself, which then opens its own scope."""
    is_builtin = type(module.value).__module__.startswith(("torch.nn.", "torch.ao."))
    is_unrolled = isinstance(module.value, torch.nn.Sequential)
    return type(module) is NNModuleVariable and is_builtin and not is_unrolled
