"""Brings the children of multiprocessing into a recording. It imports no torch, since a child that
has no use for torch must not pay for importing it."""

import functools
import multiprocessing
import os
from typing import Any

from recscope._capture.config import RecordingConfig
from recscope._common.import_hook import when_imported
from recscope._common.warning import warn

_KEY = "recscope"


class _JoinOnUnpickling:
    """Joins the recording when it is unpickled.

    It is stored in the process's `_config`, which multiprocessing pickles into each child that it
    does not fork.
    """

    def __init__(self, config: RecordingConfig, lock: str | None) -> None:
        self.config, self._lock = config, lock

    def __reduce__(self) -> tuple[Any, ...]:
        return _accept, (self.config, self._lock)


def _accept(config: RecordingConfig, lock: str | None) -> _JoinOnUnpickling:
    when_imported("torch", functools.partial(_join, config, lock))
    return _JoinOnUnpickling(config, lock)


def _join(config: RecordingConfig, lock: str | None) -> None:
    try:
        if lock is None:
            from recscope._capture.joining import join

            join(config)
        else:
            from recscope._capture.attachment import join_as_a_child

            join_as_a_child(config, lock)
    except Exception as error:  # Raising could make the job's import of torch fail.
        warn(f"process {os.getpid()} is not recorded: {error}")


def _inherited() -> dict[str, Any]:
    inherited: dict[str, Any] = vars(multiprocessing.current_process())["_config"]
    return inherited


def share_with_children(config: RecordingConfig, lock: str | None = None) -> None:
    """Make later children join the recording. For `recscope attach`, `lock` is the path of the file
    whose lock keeps the recording going."""
    _inherited()[_KEY] = _JoinOnUnpickling(config, lock)


def withdraw(config: RecordingConfig) -> bool:
    """Stop sharing `config` with new children, and return whether it was still being shared."""
    if _KEY not in _inherited() or _inherited()[_KEY].config != config:
        return False
    del _inherited()[_KEY]
    return True
