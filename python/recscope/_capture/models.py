"""Remembers the layers of the models that the job has called, so that none is searched twice."""

import weakref
from collections.abc import Iterable

import torch

from recscope._torch import internals

_layers: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()


def add(model: torch.nn.Module) -> None:
    _layers.update({id(layer): layer for _, layer in internals.parts_of(model)})


def layers() -> list[torch.nn.Module]:
    """Return the remembered layers that are still alive."""
    return list(_layers.values())


def parameters() -> Iterable[torch.Tensor]:
    return [each for layer in layers() for each in internals.own_parameters_of(layer)]


def forget() -> None:
    _layers.clear()
