"""`run --modules`: labels for every module, given at a model's first call."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from recscope import _modules, _torch_private
from recscope._C import record_function
from recscope._models import model_of, name_model
from recscope._modules import LABEL_KEY, ModuleLabel
from recscope._signals import is_from_a_handler


def label_every_module() -> None:
    """Give each call of any module a scope, for the rest of the process."""
    _modules.call_automatically = _call_automatically
    _modules.install()


def labels_every_module() -> bool:
    return _modules.call_automatically is not None


class _ModelLabel(ModuleLabel):
    """The automatic label of a whole model, which keeps evaluation and training apart."""

    __slots__ = ("_eval_scope", "_model", "_training_scope")

    def __init__(self, model: torch.nn.Module) -> None:
        name = name_model(model)
        self.is_automatic = True
        self._training_scope = record_function(name)
        self._eval_scope = record_function(f"{name} (eval)")
        self._model = weakref.ref(model)

    # Compiled code reads this at each call, so it needs no guard on the mode.
    @property
    def scope(self) -> record_function:  # type: ignore[override]
        is_training = getattr(self._model(), "training", True)
        return self._training_scope if is_training else self._eval_scope


def label_if_automatic(module: torch.nn.Module) -> None:
    """Under `label_every_module`, label a module that is called with none, and all its model."""
    if not labels_every_module():
        return
    module = _torch_private.unwrap_compiled(module)
    if module.__dict__.get(LABEL_KEY) is None and not _torch_private.is_made_by_a_compiler(module):
        try:
            _label_model(model_of(module))
        except Exception as error:  # From an override of named_modules, say.
            if is_from_a_handler(error):
                raise
            name = type(module).__name__
            module.__dict__[LABEL_KEY] = ModuleLabel(name, True)
            _report_once(f"--modules cannot tell which model holds a {name}: {error!r}")


def _label_model(model: torch.nn.Module) -> None:
    for name, each in _torch_private.source_modules(model):
        if each.__dict__.get(LABEL_KEY) is None:
            each.__dict__[LABEL_KEY] = ModuleLabel(name, True) if name else _ModelLabel(each)


@functools.cache
def _report_once(message: str) -> None:
    print(f"recscope: {message}", file=sys.stderr)  # A warning could be an error.


def _call_automatically(
    module: torch.nn.Module, call: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if module.__dict__.get(LABEL_KEY) is None:
        label_if_automatic(module)
    label = module.__dict__.get(LABEL_KEY)
    if label is None:  # A compiler made it.
        return call(*args, **kwargs)
    with label.scope:
        return call(*args, **kwargs)


_torch_private.never_compile(label_if_automatic, vars(_ModelLabel)["scope"].fget, recursively=True)
_torch_private.never_compile(_call_automatically, labels_every_module)
