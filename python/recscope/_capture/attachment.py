"""Keeps a process in a recording for as long as `recscope attach` holds a lock."""

import _thread
import contextlib
import fcntl
import functools
import os
import threading
from collections.abc import Callable
from typing import BinaryIO

from recscope import _C
from recscope._capture import joining, watching
from recscope._capture.config import RecordingConfig


class Attachment:
    def __init__(
        self, lock: int, run: int, stop: Callable[[], None], on_end: Callable[[], None] | None
    ) -> None:
        global _current
        self.lock, self.run, self._stop, self._on_end = lock, run, stop, on_end
        self._mutex, self._has_ended = threading.Lock(), False
        _current, watching.end_attachment = self, self.end
        _watch_forks()
        # This bypasses `threading`, since a job may join every thread that `threading` lists.
        _thread.start_new_thread(self._wait, ())

    def end(self) -> None:
        global _current
        # Exceptions are suppressed, since they would be printed on the job's standard error.
        with self._mutex, contextlib.suppress(Exception):
            if not self._has_ended:
                self._has_ended = True
                self._stop()
                _current = watching.end_attachment = None
                if self._on_end is not None:
                    self._on_end()

    def _wait(self) -> None:
        with contextlib.suppress(OSError):
            fcntl.flock(self.lock, fcntl.LOCK_SH)
            os.close(self.lock)
        self.end()


_current: Attachment | None = None


def _stop_child(run: int) -> None:
    watching.unwatch()
    _C.stop_recording(run)


def _after_fork_in_child() -> None:
    if (parent := _current) is not None:
        Attachment(parent.lock, parent.run, functools.partial(_stop_child, parent.run), None)


@functools.cache
def _watch_forks() -> None:
    os.register_at_fork(after_in_child=_after_fork_in_child)


def join(config: RecordingConfig, lock: BinaryIO, on_end: Callable[[], None] | None) -> None:
    joining.join(config)
    stop = functools.partial(_stop_child, config.run)
    Attachment(os.dup(lock.fileno()), config.run, stop, on_end)


def join_as_a_child(config: RecordingConfig, lock: str) -> None:
    """Join the recording in a process that is spawned while `recscope attach` runs. If the command
    has ended, its lock file is gone and this does nothing."""
    with contextlib.suppress(FileNotFoundError), open(lock, "rb") as file:
        join(config, file, None)
