"""A scope around each call of a model's submodules.

Hooks would turn off fused inference paths and break scripting, and a replaced
`forward` would stay bound to the original in copies and replicas. So a label is
data on the module, which one descriptor on `nn.Module` turns into a scope.
"""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from recscope import _torch_private
from recscope._C import record_function
from recscope._torch_private import MODULE_CALL_OVERRIDE

# TorchScript skips attributes that start with two underscores.
LABEL_KEY = "__recscope_label__"

# Set by _automatic_labels.py: makes the calls of modules that the program has not labelled.
call_automatically: Callable[..., Any] | None = None


class ModuleLabel:
    """What a labelled module keeps under LABEL_KEY."""

    __slots__ = ("is_automatic", "scope")

    def __init__(self, name: str, is_automatic: bool = False) -> None:
        self.scope = record_function(name)
        self.is_automatic = is_automatic

    def __reduce__(self) -> tuple[Any, ...]:
        # A deep copy or a pickle holds None, so it loads without recscope.
        return type(None), ()


def _call_in(label: record_function, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with label:
        return call(*args, **kwargs)


class _LabelledCall:
    """Stands where `nn.Module` keeps its call override, and adds the label to it."""

    def __get__(self, module: torch.nn.Module | None, _owner: type) -> Callable[..., Any] | None:
        if module is None:
            return None
        state = module.__dict__
        override: Callable[..., Any] | None = state.get(MODULE_CALL_OVERRIDE)
        label = state.get(LABEL_KEY)
        # Dynamo opens a module's scope itself, where it traces the call.
        if (label is None and call_automatically is None) or is_dynamo_compiling():
            return override
        if label is not None and not label.is_automatic:
            call = override or _torch_private.call_with_hooks(module)
            return partial(_call_in, label.scope, call)
        # A program that asked for no labels must not find any in the graphs that it saves.
        if (
            call_automatically is None
            or _torch_private.is_jit_tracing()
            or torch.compiler.is_exporting()
        ):
            return override
        call = override or _torch_private.call_with_hooks(module)
        return partial(call_automatically, module, call)

    def __set__(self, module: torch.nn.Module, override: Callable[..., Any] | None) -> None:
        module.__dict__[MODULE_CALL_OVERRIDE] = override

    def __delete__(self, module: torch.nn.Module) -> None:
        module.__dict__.pop(MODULE_CALL_OVERRIDE, None)


_torch_private.never_compile(_LabelledCall.__get__, recursively=True)
_torch_private.never_compile(_call_in)


def install() -> None:
    if not isinstance(vars(torch.nn.Module)[MODULE_CALL_OVERRIDE], _LabelledCall):
        setattr(torch.nn.Module, MODULE_CALL_OVERRIDE, _LabelledCall())


class ModuleLabels:
    """The labels that one call of `label_modules` added. Also a context manager."""

    def __init__(self, labels: list[tuple[torch.nn.Module, ModuleLabel]]) -> None:
        self._labels = [(weakref.ref(module), label) for module, label in labels]

    def remove(self) -> None:
        """Take the labels off. Those that a later `label_modules` replaced stay."""
        for reference, label in self._labels:
            module = reference()
            if module is not None and module.__dict__.get(LABEL_KEY) is label:
                del module.__dict__[LABEL_KEY]
        self._labels = []

    def __enter__(self) -> "ModuleLabels":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.remove()


def label_modules(model: torch.nn.Module) -> ModuleLabels:
    """Give each call of a submodule of `model` a scope, named as in `named_modules()`."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"label_modules needs a torch.nn.Module, not {type(model).__name__}")
    install()
    labels = [
        (module, ModuleLabel(name)) for name, module in _torch_private.source_modules(model) if name
    ]
    for module, label in labels:
        module.__dict__[LABEL_KEY] = label
    return ModuleLabels(labels)
