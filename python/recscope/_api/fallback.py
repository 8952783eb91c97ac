"""Stands in for _api/job.py where no plugin can be had, so that code with labels still runs."""

from typing import Any, NoReturn

import torch

from recscope._plugin.libtorch import Unavailable


def step() -> None:
    """It does nothing, as in any process that is not recording."""


def stand_in(name: str, reason: str) -> object:
    """Return what has that public name. Only calling it raises, so it can be imported."""

    def refuse(*_args: Any, **_keywords: Any) -> NoReturn:
        raise Unavailable(f"recscope.{name} needs the plugin: {reason}")

    if name == "record_function":
        # Not a subclass that decorates as recscope's does: Dynamo and TorchScript refuse those.
        return torch.profiler.record_function
    if name == "step":
        return step
    return type(name, (), {"__new__": refuse}) if name[0].isupper() else refuse
