"""Brings the children of multiprocessing into a recording. It imports no torch, since a child that
has no use for torch must not pay for importing it."""

import functools
import multiprocessing
import os
from typing import Any, NamedTuple

from recscope._import_hook import when_imported
from recscope._warning import warn

_CONFIG_KEY = "recscope"


class Invitation(NamedTuple):
    """All that a process needs to take part in a recording. See observers/recorder/recorder.h."""

    directory: bytes
    ops: bool
    gpu: bool
    keep_slowest: str | None
    step: str | None
    run: int = 0
    main_pid: int = 0
    main_segment: int = -1
    is_restored: bool = False
    follow_tasks: bool = False
    memory: bool = False
    close_ups: bool = True


class _Ticket:
    """multiprocessing pickles its parent's config into each child that it does not fork.
    Unpickling this joins the recording."""

    def __init__(self, invitation: Invitation, lock: str | None) -> None:
        self.invitation, self._lock = invitation, lock

    def __reduce__(self) -> tuple[Any, ...]:
        return _accept, (self.invitation, self._lock)


def _accept(invitation: Invitation, lock: str | None) -> _Ticket:
    when_imported("torch", functools.partial(_join, invitation, lock))
    return _Ticket(invitation, lock)


def _join(invitation: Invitation, lock: str | None) -> None:
    try:
        if lock is None:
            from recscope._capture.joining import join

            join(invitation)
        else:
            from recscope._capture.attached import join_as_a_child

            join_as_a_child(invitation, lock)
    except Exception as error:  # This may be inside the job's import of torch.
        warn(f"process {os.getpid()} is not recorded: {error}")


def _config() -> dict[str, Any]:
    config: dict[str, Any] = vars(multiprocessing.current_process())["_config"]
    return config


def invite_children(invitation: Invitation, lock: str | None = None) -> None:
    """`lock` is the file of `recscope attach`, if the recording lasts while that is held."""
    _config()[_CONFIG_KEY] = _Ticket(invitation, lock)


def withdraw(invitation: Invitation) -> bool:
    """Return whether it was still the process's invitation."""
    if _CONFIG_KEY not in _config() or _config()[_CONFIG_KEY].invitation != invitation:
        return False
    del _config()[_CONFIG_KEY]
    return True
