"""For a program that labels nothing: which model a module is part of, and what to call that."""

import inspect
import itertools
import weakref

import torch

from recscope import _torch_private

_named: "weakref.WeakValueDictionary[str, torch.nn.Module]" = weakref.WeakValueDictionary()


def model_of(module: torch.nn.Module) -> torch.nn.Module:
    """Return the outermost module that holds `module` and is running a method, as with
    `model.training_step(x)`, or else `module`."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            # Not isinstance, which would ask any object for its __class__.
            if issubclass(type(owner), torch.nn.Module) and _holds(owner, module):
                module = _torch_private.unwrap_compiled(owner)  # type: ignore[arg-type]
    return module


def _holds(owner: object, module: torch.nn.Module) -> bool:
    return (
        isinstance(owner, torch.nn.Module)
        and "_modules" in vars(owner)  # It may be under construction.
        and not _torch_private.is_made_by_a_compiler(owner)
        and any(each is module for each in owner.modules())
    )


def name_model(model: torch.nn.Module) -> str:
    """Return the name of its class, with a number if another model that has weights has that."""
    name = type(model).__name__
    if next(model.parameters(), None) is None:  # Such as a loss, which may be made for each call.
        return name
    names = itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
    return next(name for name in names if _named.setdefault(name, model) is model)
