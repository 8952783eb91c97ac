"""Tells the recorder what this process is: a rank, or a DataLoader's worker."""

import functools
import multiprocessing.util
from collections.abc import Callable
from typing import Any

import torch

from recscope import _C
from recscope._common import launchers
from recscope._torch import patching


def _note_rank() -> None:
    if torch.distributed.is_initialized():
        _C.set_role("rank")
        _C.set_rank(torch.distributed.get_rank(), torch.distributed.get_world_size())
        _C.open_file()  # The file is opened now, so that the rest of the rank's startup is sampled.


def _set_default_group(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    _note_rank()


def _be_a_worker(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    _C.set_role("loader worker")
    _C.open_file()  # A worker may never open a scope, and must be sampled all the same.
    original(*args, **kwargs)


def _prepare_exit(_module: object) -> None:
    multiprocessing.util.Finalize(None, _C.stop_before_exit, exitpriority=-100)


@functools.cache
def watch() -> None:
    # A forked child of multiprocessing leaves by os._exit, which skips atexit.
    multiprocessing.util.register_after_fork(_C, _prepare_exit)
    if multiprocessing.parent_process() is not None:
        _prepare_exit(_C)
    if task := launchers.task():
        _C.set_task(task.rank, task.size)
    worker = patching.Patch("torch.utils.data._utils.worker:_worker_loop", "...", _be_a_worker)
    patching.apply("telling a DataLoader's workers from other children", [worker])
    if torch.distributed.is_available():
        target = "torch.distributed.distributed_c10d:_update_default_pg"
        group = patching.Patch(target, "...", _set_default_group)
        patching.apply("learning ranks from torch.distributed", [group])
        _note_rank()
