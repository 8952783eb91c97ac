"""Tells the recorder of the job's process groups, and marks its waits for them."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from recscope import _C, _patching, _torch_private

_FEATURE = "comparing ranks by their collectives"


def _note(name: str, group: Any) -> None:
    with _patching.optional(_FEATURE):
        torch.ops.recscope._note_group(group.boxed(), name, group.size())


def _register(original: Callable[..., None], name: str, group: Any) -> None:
    original(name, group)
    _note(name, group)


def _join_group(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _C.open_file()  # A rank that dies or hangs as it connects must have left one.
    return original(*args, **kwargs)


@functools.cache
def _install() -> None:
    wait = functools.partial(_C.InPhase, _C.Phase.COMMUNICATION)
    module = "torch.distributed.distributed_c10d"
    patches = [
        _patching.Patch(f"{module}:_register_process_group", "...", _register),
        _patching.Patch(f"{module}:_new_process_group_helper", "...", _join_group),
        _patching.Patch("torch.distributed:Work.wait", "...", wrap=wait),
    ]
    _patching.apply(_FEATURE, patches)


def watch() -> None:
    """Call it once the process has begun to record."""
    if torch.distributed.is_available():
        _install()
        with _patching.optional(_FEATURE):
            for group, name in _torch_private.process_groups().items():
                _note(name, group)
