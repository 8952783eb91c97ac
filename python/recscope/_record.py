"""Starts and stops a recording, and brings the children of multiprocessing into it."""

import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any

from recscope import _C, _gpu
from recscope._ranks import watch_rank
from recscope._tracing import printable

_CONFIG_KEY = "recscope"

# Where `recscope run` is recording this process, if it is.
directory_of_run: str | None = None


class _Invitation:
    """multiprocessing pickles its parent's config into each child that it does not fork.
    Unpickling this joins the recording."""

    def __init__(self, *fields: Any) -> None:
        self.fields = fields

    def __reduce__(self) -> tuple[Any, ...]:
        return _join, self.fields


def _join(*fields: Any) -> _Invitation:
    watch_rank()
    _C.join_recording(*fields)
    _directory, _ops, gpu, _keep_slowest, run, _epoch_ns = fields
    if gpu:
        _gpu.attach_when_cuda_starts(run)
    return _Invitation(*fields)


def _config() -> dict[str, Any]:
    config: dict[str, Any] = vars(multiprocessing.current_process())["_config"]
    return config


def _note_end_of_run() -> None:
    global directory_of_run
    if directory_of_run is not None:
        ended, directory_of_run = directory_of_run, None
        print(
            f"recscope: process {os.getpid()} begins a recording of its own, "
            f"so it records no more into {ended}",
            file=sys.stderr,
        )


class Recording:
    """What `record` returns. Also a context manager."""

    def __init__(self, directory: Path, ops: bool, gpu: bool, keep_slowest: str | None) -> None:
        self.directory = directory
        options = (os.fsencode(directory), ops, gpu, keep_slowest)
        watch_rank()
        self._run, epoch_ns = _C.start_recording(*options)
        _note_end_of_run()
        if gpu:
            _gpu.hand_back_in_time(self._run)
        self._invitation = _config()[_CONFIG_KEY] = _Invitation(*options, self._run, epoch_ns)

    def stop(self) -> None:
        """Stop recording, here and in the children. Later calls do nothing."""
        if _config().get(_CONFIG_KEY) is self._invitation:
            del _config()[_CONFIG_KEY]
        _C.stop_recording(self._run)

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()


def record(
    directory: str | os.PathLike[str],
    ops: bool = False,
    gpu: bool = False,
    keep_slowest: str | None = None,
) -> Recording:
    """Record every scope of every thread, task and child process into `directory`, from now on.

    `ops` adds operators under their scopes. `gpu` charges GPU work to the scope that launched it,
    or raises NotImplementedError with the reason why it cannot. `keep_slowest` names a scope
    whose slowest instances are kept, with all that ran inside them.
    """
    if keep_slowest is not None and not isinstance(keep_slowest, str):
        raise TypeError(f"keep_slowest must be a scope's name, not {type(keep_slowest).__name__}")
    if not os.fspath(directory):
        raise ValueError("record needs a directory, not an empty name")
    return Recording(Path(directory).expanduser().absolute(), ops, gpu, printable(keep_slowest))
