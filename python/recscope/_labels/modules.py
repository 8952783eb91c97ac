"""A scope around each call of a model's submodules. python/csrc/module_calls.h says how.

Hooks would turn off fused inference paths and break scripting, and anything that is stored in a
module reaches its pickles and Dynamo's guards.
"""

import functools
import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch

from recscope import _C
from recscope._common.names import printable
from recscope._torch import internals, patching
from recscope._torch.internals import MODULE_CALL_OVERRIDE, MODULE_CALL_WITH_HOOKS


class ModuleLabel(NamedTuple):
    """What the extension's table holds for a module."""

    name: str | None  # If it is None, the module's calls get no scope.
    eval_name: str | None  # If set, the name of its calls in eval mode.
    module_class: str | None
    is_automatic: bool


def make_label(
    module: torch.nn.Module, name: str, is_automatic: bool, eval_name: str | None = None
) -> ModuleLabel:
    # A lazy module changes its class in its first call.
    is_lazy = isinstance(module, torch.nn.modules.lazy.LazyModuleMixin)
    kind = (is_lazy and getattr(module, "cls_to_become", None)) or type(module)
    return ModuleLabel(printable(name), printable(eval_name), kind.__name__, is_automatic)


def _replicate(
    original: Callable[[torch.nn.Module], torch.nn.Module], module: torch.nn.Module
) -> torch.nn.Module:
    replica = original(module)
    if (label := _C.module_label(module)) is not None:
        _C.set_module_label(replica, label)
    return replica


@functools.cache
def install() -> None:
    """Have the calls of modules look for labels, for the rest of the process."""
    with patching.optional("labels of modules"):
        code = internals.module_call_code()
        descriptor = _C.make_call_descriptor(
            torch.nn.Module, code, MODULE_CALL_OVERRIDE, MODULE_CALL_WITH_HOOKS
        )
        setattr(torch.nn.Module, MODULE_CALL_OVERRIDE, descriptor)
    patch = patching.Patch("torch.nn:Module._replicate_for_data_parallel", "self", _replicate)
    patching.apply("labels of DataParallel's replicas", [patch])


class ModuleLabels:
    """The labels that one call of `label_modules` added. Also a context manager."""

    def __init__(self, labels: list[tuple[torch.nn.Module, ModuleLabel]]) -> None:
        self._labels = [(weakref.ref(module), label) for module, label in labels]

    def remove(self) -> None:
        """Take the labels off. Those that a later `label_modules` replaced stay."""
        for reference, label in self._labels:
            module = reference()
            if module is not None and _C.module_label(module) is label:
                _C.set_module_label(module, None)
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
        (module, make_label(module, name, is_automatic=False))
        for name, module in internals.before_compiling(model.named_modules())
        if name
    ]
    for module, label in labels:
        _C.set_module_label(module, label)
    return ModuleLabels(labels)
