"""Runs inside a target of `recscope attach`, to begin a recording or to join its parent's."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from recscope import _C
from recscope._capture import attachment, notes, record
from recscope._capture.children import share_with_children
from recscope._capture.config import RecordingConfig


def is_recording() -> bool:
    return _C.step_totals(0) is not None


def begin(directory: str, lock: BinaryIO, on_end: Callable[[], None]) -> list[Any]:
    """Begin a recording, and return its config as a JSON list for `join_as_a_worker`."""
    recording = record.Recording(Path(directory), ops=False, gpu=False, keep_slowest=None)
    config = recording._config
    share_with_children(config, lock.name)
    attachment.Attachment(os.dup(lock.fileno()), config.run, recording.stop, on_end)
    notes.note("attached")
    notes.note_running_loaders()
    return [os.fsdecode(config.directory), *config[1:]]


def join_as_a_worker(fields: list[Any], lock: BinaryIO, on_end: Callable[[], None]) -> None:
    """Join the parent's recording, in a DataLoader's worker that started before it."""
    # The worker may have been forked during a recording that its parent has since stopped.
    _C.stop_recording(0)
    attachment.join(RecordingConfig(os.fsencode(fields[0]), *fields[1:]), lock, on_end)
    _C.set_role("loader worker")
    _C.open_file()
