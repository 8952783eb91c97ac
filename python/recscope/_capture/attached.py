"""Records a process on behalf of `recscope attach`, for as long as that holds a lock."""

import _thread
import contextlib
import fcntl
import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from recscope import _C
from recscope._capture import joining, notes, record
from recscope._capture.invitation import Invitation, invite_children


class _Attachment:
    def __init__(
        self, lock: int, run: int, stop: Callable[[], None], on_end: Callable[[], None] | None
    ) -> None:
        global _current
        self.lock, self.run, self._stop, self._on_end = lock, run, stop, on_end
        self._mutex, self._has_ended = threading.Lock(), False
        _current, record.end_attachment = self, self.end
        _watch_forks()
        # `threading` must not know of it, since a job may join all the threads that that lists.
        _thread.start_new_thread(self._wait, ())

    def end(self) -> None:
        global _current
        # Nothing may reach the job, on whose standard error an exception would be printed.
        with self._mutex, contextlib.suppress(Exception):
            if not self._has_ended:
                self._has_ended = True
                self._stop()
                _current = record.end_attachment = None
                if self._on_end is not None:
                    self._on_end()

    def _wait(self) -> None:
        with contextlib.suppress(OSError):
            fcntl.flock(self.lock, fcntl.LOCK_SH)
            os.close(self.lock)
        self.end()


_current: _Attachment | None = None


def _stop_child(run: int) -> None:
    record.unwatch()
    _C.stop_recording(run)


def _after_fork_in_child() -> None:
    if (parent := _current) is not None:
        _Attachment(parent.lock, parent.run, functools.partial(_stop_child, parent.run), None)


@functools.cache
def _watch_forks() -> None:
    os.register_at_fork(after_in_child=_after_fork_in_child)


def is_recording() -> bool:
    return _C.step_totals(0) is not None


def begin(directory: str, lock: BinaryIO, on_end: Callable[[], None]) -> list[Any]:
    """Return the invitation for the process's workers, as JSON."""
    recording = record.Recording(Path(directory), ops=False, gpu=False, keep_slowest=None)
    invitation = recording._invitation
    invite_children(invitation, lock.name)
    _Attachment(os.dup(lock.fileno()), invitation.run, recording.stop, on_end)
    notes.note("attached")
    notes.note_running_loaders()
    return [os.fsdecode(invitation.directory), *invitation[1:]]


def _join(invitation: Invitation, lock: BinaryIO, on_end: Callable[[], None] | None) -> None:
    joining.join(invitation)
    stop = functools.partial(_stop_child, invitation.run)
    _Attachment(os.dup(lock.fileno()), invitation.run, stop, on_end)


def join_as_a_child(invitation: Invitation, lock: str) -> None:
    """For a process that is spawned meanwhile. The lock is gone if the command has ended."""
    with contextlib.suppress(FileNotFoundError), open(lock, "rb") as file:
        _join(invitation, file, None)


def join_as_a_worker(invited: list[Any], lock: BinaryIO, on_end: Callable[[], None]) -> None:
    """For a DataLoader's worker that was there before."""
    _C.stop_recording(0)  # It may have been forked into one that its parent has since stopped.
    _join(Invitation(os.fsencode(invited[0]), *invited[1:]), lock, on_end)
    _C.set_role("loader worker")
    _C.open_file()
