"""What a process needs to take part in a recording. It imports no torch."""

from typing import NamedTuple


class RecordingConfig(NamedTuple):
    """The Python side of RecordingConfig in observers/recorder/recorder.h."""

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
