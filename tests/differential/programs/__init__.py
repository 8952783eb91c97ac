"""Ordinary PyTorch programs, none of which imports recscope.

A program returns what it observed, and saves files in the working directory. Each calls a module
named `hidden`, whose scope shows that the program was recorded.
"""

import hashlib
import unittest

import torch
from torch import nn

# The programs of each Python module, by name.
PROGRAMS = {}


def program(function):
    PROGRAMS.setdefault(function.__module__.rpartition(".")[2], {})[function.__name__] = function
    return function


def need(owner, name):
    """Return an attribute, or skip the program on a release of torch that lacks it."""
    if not hasattr(owner, name):
        raise unittest.SkipTest(f"torch {torch.__version__} has no {name}")
    return getattr(owner, name)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(4, 4)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(4, 4))

    def forward(self, x):
        return x + self.head(self.hidden(x))


class Around(nn.Module):
    """Calls the module that it is given."""

    def __init__(self, hidden):
        super().__init__()
        self.hidden = hidden

    def forward(self, *args):
        return self.hidden(*args)


def batch(rows=2):
    return torch.linspace(-1, 1, rows * 4).reshape(rows, 4)


def used(model):
    """Return the model after one call, by which it has whatever a recording gives it."""
    model(batch())
    return model


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def attributes(model):
    return {
        name: {
            "type": type(module),
            "vars": list(vars(module)),
            "dir": dir(module),
            "is compiled": module._compiled_call_impl is not None,
        }
        for name, module in model.named_modules()
    }


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def describe(value):
    """Return a form for JSON in which tensors are equal only if every bit is."""
    if isinstance(value, torch.Tensor):
        data = digest(repr(value.tolist()).encode())
        return f"{value.dtype}{list(value.shape)} {data} from {type(value.grad_fn).__name__}"
    if isinstance(value, dict):
        return {str(key): describe(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [describe(each) for each in value]
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, bytes):
        return digest(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"cannot compare a {type(value).__name__} between processes")
