"""Tells the recorder of the job's process groups, and marks its waits for them."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from recscope import _C
from recscope._torch import internals, patching

_FEATURE = "comparing ranks by their collectives"


def _note(name: str, group: Any) -> None:
    with patching.optional(_FEATURE):
        torch.ops.recscope._note_group(group.boxed(), name, group.size())


def _register(original: Callable[..., None], name: str, group: Any) -> None:
    original(name, group)
    _note(name, group)


def _join_group(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _C.open_file()  # A rank that dies or hangs as it connects must already have a recording's file.
    return original(*args, **kwargs)


@functools.cache
def _install() -> None:
    wait = functools.partial(_C.InPhase, _C.Phase.COMMUNICATION)
    module = "torch.distributed.distributed_c10d"
    patches = [
        patching.Patch(f"{module}:_register_process_group", "...", _register),
        patching.Patch(f"{module}:_new_process_group_helper", "...", _join_group),
        patching.Patch("torch.distributed:Work.wait", "...", wrap=wait),
    ]
    patching.apply(_FEATURE, patches)


def watch() -> None:
    """Call it once the process has begun to record."""
    if torch.distributed.is_available():
        _install()
        with patching.optional(_FEATURE):
            for group, name in internals.process_groups().items():
                _note(name, group)
