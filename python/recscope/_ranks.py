"""Tells the recorder this process's rank where RANK does not, as under `multiprocessing.spawn`."""

import functools
import os

import torch

from recscope import _C, _torch_private


def _note_rank() -> None:
    if "RANK" not in os.environ and torch.distributed.is_initialized():
        _C.set_rank(torch.distributed.get_rank(), torch.distributed.get_world_size())


@functools.cache
def watch_rank() -> None:
    if torch.distributed.is_available():
        _torch_private.after_default_group_changes(_note_rank)
        _note_rank()
