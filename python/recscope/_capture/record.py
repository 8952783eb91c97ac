"""Starts and stops a recording."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from recscope import _C, _torch_private
from recscope._capture import collectives, libraries, phases, roles, tasks
from recscope._capture import gpu as _gpu
from recscope._capture import memory as _memory
from recscope._capture.invitation import Invitation, invite_children, withdraw
from recscope._capture.meter import Meter
from recscope._names import printable
from recscope._warning import warn

# Where `recscope run` is recording this process, if it is.
directory_of_run: str | None = None
# What ends the recording of `recscope attach`, if there is one.
end_attachment: Callable[[], None] | None = None


def make_room() -> None:
    """The job's own recording comes before one that was begun from outside."""
    if end_attachment is not None:
        end_attachment()


def _note_end_of_run() -> None:
    global directory_of_run
    if directory_of_run is not None:
        ended, directory_of_run = directory_of_run, None
        warn(
            f"process {os.getpid()} begins a recording of its own, "
            f"so it records no more into {ended}"
        )


@contextlib.contextmanager
def beginning(invitation: Invitation) -> Iterator[None]:
    """Watch the job, whose process begins to record inside the block."""
    libraries.note_roots()
    roles.watch()
    phases.install()
    yield  # If the recording is refused, one that is running must stay as it is.
    phases.watch()
    is_always = os.environ.get("RECSCOPE_CLOSE_UPS") == "always"
    when = _C.CloseUps.ALWAYS if is_always else _C.CloseUps.SCHEDULED
    _C.set_close_ups(when if invitation.close_ups else _C.CloseUps.NEVER)
    tasks.follow(invitation.follow_tasks)
    collectives.watch()
    _memory.watch(invitation.memory)


def unwatch() -> None:
    phases.unwatch()
    _C.set_close_ups(_C.CloseUps.NEVER)
    tasks.follow(False)
    _memory.watch(False)


class Recording:
    """What `record` returns. Also a context manager."""

    def __init__(
        self,
        directory: Path,
        ops: bool,
        gpu: bool,
        keep_slowest: str | None,
        step: str | None = None,
        follow_tasks: bool = False,
        memory: bool = False,
        close_ups: bool = True,
    ) -> None:
        self.directory = directory
        asked = Invitation(os.fsencode(directory), bool(ops), bool(gpu), keep_slowest, step)
        asked = asked._replace(
            follow_tasks=bool(follow_tasks), memory=bool(memory), close_ups=bool(close_ups)
        )
        with beginning(asked):
            resolved, run, main_pid, main_segment = _C.start_recording(asked)
        _memory.note_earlier_tensors()
        _note_end_of_run()
        if gpu:
            _gpu.hand_back_in_time(run)
        self._invitation = asked._replace(
            directory=resolved, run=run, main_pid=main_pid, main_segment=main_segment
        )
        invite_children(self._invitation)
        self._meter = Meter()

    def metrics(self) -> dict[str, float]:
        """Return figures of this process's steps since the last call, for any logger."""
        return self._meter.read()

    def stop(self) -> None:
        """Stop recording, here and in the children. Later calls do nothing."""
        self._meter.stop()
        if withdraw(self._invitation):
            unwatch()
        _C.stop_recording(self._invitation.run)

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()


def record(
    directory: str | os.PathLike[str],
    ops: bool = False,
    gpu: bool = False,
    keep_slowest: str | None = None,
    step: str | None = None,
    memory: bool = False,
    follow_tasks: bool = False,
    close_ups: bool = True,
) -> Recording:
    """Record every scope of every thread, task and child process into `directory`, from now on.

    `ops` adds operators under their scopes. `gpu` charges GPU work to the scope that launched it,
    or raises NotImplementedError with the reason why it cannot. `keep_slowest` names a scope
    whose slowest instances are kept, with all that ran inside them. `step` names the scope that
    is a step of the job, such as a server's request. Without it, recscope finds them.
    `memory` charges each tensor to the scope and the line that made it.
    `follow_tasks` shows the work that a scope hands to a task or a thread pool under that scope.
    `close_ups` observes the modules and operators of a step now and then.
    """
    for option, name in (("keep_slowest", keep_slowest), ("step", step)):
        if name is not None and not isinstance(name, str):
            raise TypeError(f"{option} must be a scope's name, not {type(name).__name__}")
    if not os.fspath(directory) or "\0" in os.fsdecode(directory):
        raise ValueError(f"record needs a directory, not {os.fspath(directory)!r}")
    path = Path(directory).expanduser().absolute()
    names = printable(keep_slowest), printable(step)
    # A trainer that is still at work keeps its recording, so this one is then refused.
    if (trainer := phases.trainer) and (trainer.is_over() or directory_of_run is not None):
        trainer.end()
    make_room()
    recording = Recording(path, ops, gpu, *names, follow_tasks, memory, close_ups)
    for _ in range(_torch_private.count_loader_workers()):
        _C.count_loss("workers that started before the recording")
    return recording
