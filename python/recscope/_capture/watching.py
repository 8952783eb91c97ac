"""Turns on and off all the Python hooks that watch a recorded process."""

import contextlib
import os
from collections.abc import Callable, Iterator

from recscope import _C
from recscope._capture import collectives, libraries, memory, phases, roles, tasks
from recscope._capture.config import RecordingConfig
from recscope._common.warning import warn

# The directory into which `recscope run` is recording this process, if it is.
directory_of_run: str | None = None
# The function that ends the recording of `recscope attach`, if there is one.
end_attachment: Callable[[], None] | None = None


def make_room() -> None:
    """End the recording of `recscope attach`, if there is one, since the job's own has priority."""
    if end_attachment is not None:
        end_attachment()


def note_end_of_run() -> None:
    global directory_of_run
    if directory_of_run is not None:
        ended, directory_of_run = directory_of_run, None
        warn(
            f"process {os.getpid()} begins a recording of its own, "
            f"so it records no more into {ended}"
        )


@contextlib.contextmanager
def beginning(config: RecordingConfig) -> Iterator[None]:
    """Install the hooks around a block in which the process begins to record."""
    libraries.note_roots()
    roles.watch()
    phases.install()
    yield  # If the block raises, the rest is skipped, so a running recording stays as it is.
    phases.watch()
    is_always = os.environ.get("RECSCOPE_CLOSE_UPS") == "always"
    when = _C.CloseUps.ALWAYS if is_always else _C.CloseUps.SCHEDULED
    _C.set_close_ups(when if config.close_ups else _C.CloseUps.NEVER)
    tasks.follow(config.follow_tasks)
    collectives.watch()
    memory.watch(config.memory)


def unwatch() -> None:
    phases.unwatch()
    _C.set_close_ups(_C.CloseUps.NEVER)
    tasks.follow(False)
    memory.watch(False)
