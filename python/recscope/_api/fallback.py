"""Stands in for _api/job.py when the plugin is unavailable, so that code with labels still runs."""

from typing import Any, NoReturn

import torch

from recscope._plugin.libtorch import Unavailable


def step() -> None:
    """Do nothing, as `step` does in any process that is not recording."""


def stand_in(name: str, reason: str) -> object:
    """Return a substitute for the public name `name`.

    Labels and `step` keep working. The other names can be imported, and raise only when called.
    """

    def refuse(*_args: Any, **_keywords: Any) -> NoReturn:
        raise Unavailable(f"recscope.{name} needs the plugin: {reason}")

    if name == "record_function":
        # A subclass could decorate as recscope's label does, but Dynamo and TorchScript refuse
        # subclasses. So this is PyTorch's own class.
        return torch.profiler.record_function
    if name == "step":
        return step
    return type(name, (), {"__new__": refuse}) if name[0].isupper() else refuse
