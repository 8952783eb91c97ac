"""Starts and stops a recording."""

import os
from pathlib import Path

from recscope import _C
from recscope._capture import gpu as _gpu
from recscope._capture import memory as _memory
from recscope._capture import phases, watching
from recscope._capture.children import share_with_children, withdraw
from recscope._capture.config import RecordingConfig
from recscope._capture.meter import Meter
from recscope._common.names import printable
from recscope._torch import internals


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
        asked = RecordingConfig(os.fsencode(directory), bool(ops), bool(gpu), keep_slowest, step)
        asked = asked._replace(
            follow_tasks=bool(follow_tasks), memory=bool(memory), close_ups=bool(close_ups)
        )
        with watching.beginning(asked):
            resolved, run, main_pid, main_segment = _C.start_recording(asked)
        _memory.note_earlier_tensors()
        watching.note_end_of_run()
        if gpu:
            _gpu.hand_back_in_time(run)
        self._config = asked._replace(
            directory=resolved, run=run, main_pid=main_pid, main_segment=main_segment
        )
        share_with_children(self._config)
        self._meter = Meter()

    def metrics(self) -> dict[str, float]:
        """Return figures of this process's steps since the last call, for any logger."""
        return self._meter.read()

    def stop(self) -> None:
        """Stop recording, here and in the children. Later calls do nothing."""
        self._meter.stop()
        if withdraw(self._config):
            watching.unwatch()
        _C.stop_recording(self._config.run)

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
    # A training that is over, or is only a part of `recscope run`, gives way. Any other keeps its
    # recording, and the new one is then refused.
    if (trainer := phases.trainer) and (trainer.is_over() or watching.directory_of_run is not None):
        trainer.end()
    watching.make_room()
    recording = Recording(path, ops, gpu, *names, follow_tasks, memory, close_ups)
    for _ in range(internals.count_loader_workers()):
        _C.count_loss("workers that started before the recording")
    return recording
