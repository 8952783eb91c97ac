"""Finds the model that a module is part of, and names it, for a program that labels nothing."""

import inspect
import itertools
import sys
import weakref
from types import FrameType
from typing import Any

import torch

from recscope import _C
from recscope._torch import internals

_named: "weakref.WeakValueDictionary[str, torch.nn.Module]" = weakref.WeakValueDictionary()
# Remembers that an owner, by id, held no module of some class. Otherwise each call such as
# `nn.Softmax()(x)` would search the whole model again.
_failed_searches: "weakref.WeakValueDictionary[tuple[int, type], torch.nn.Module]" = (
    weakref.WeakValueDictionary()
)


def model_of(module: torch.nn.Module) -> torch.nn.Module:
    """Return the outermost module that holds `module` and is running a method, as with
    `model.training_step(x)`, or else `module`."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = _self_of(frame)
            # isinstance would ask an arbitrary object for its __class__, and so run its code.
            if issubclass(type(owner), torch.nn.Module) and _holds(owner, module):
                module = internals.unwrap_compiled(owner)
    return module


def _self_of(frame: FrameType) -> Any:
    variables = frame.f_locals
    owner = variables.get("self")
    # Before Python 3.13, f_locals is a copy that the frame keeps, and it would keep deleted tensors
    # alive. So it is emptied, unless something other than the frame, this function and getrefcount
    # refers to it.
    if sys.version_info < (3, 13) and sys.getrefcount(variables) == 3 and frame.f_trace is None:
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return owner


def _holds(owner: torch.nn.Module, module: torch.nn.Module) -> bool:
    key = (id(owner), type(module))
    may_be_temporary = internals.first_parameter(module) is None
    if (
        (may_be_temporary and key in _failed_searches)
        or "_modules" not in vars(owner)  # It is under construction.
        or internals.is_made_by_a_compiler(owner)
    ):
        return False
    if any(each is module for _, each in internals.parts_of(owner)):
        return True
    # Remembering is safe if the owner has a label, because all of its present parts then have one.
    if may_be_temporary and _C.has_module_label(owner):
        _failed_searches[key] = owner
    return False


def name_model(model: torch.nn.Module) -> str:
    """Return the model's class name, numbered if another model with weights has that name."""
    name = type(model).__name__
    if internals.first_parameter(model) is None:
        # A module without weights, such as a loss, may be made anew for each call.
        return name
    names = itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
    return next(name for name in names if _named.setdefault(name, model) is model)
