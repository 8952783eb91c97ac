"""One run of a trainer, from its set-up to its end."""

import itertools
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from recscope import _C
from recscope._capture import phases, record, watching
from recscope._capture.meter import Meter
from recscope._common import launchers
from recscope._common.warning import warn, warn_once
from recscope._torch import internals

_trainings = itertools.count()


def _new_name() -> str:
    script = Path(sys.argv[0]).stem if sys.argv and not sys.argv[0].startswith("-") else ""
    name = launchers.unique_name(script or "train")
    return internals.agree_with_ranks(f"recscope/{next(_trainings)}", name)


def _is_first_rank() -> bool:
    distributed = torch.distributed
    has_ranks = distributed.is_available() and distributed.is_initialized()
    return not has_ranks or distributed.get_rank() == 0


def _calls(thread: int) -> Iterator[tuple[int, str]]:
    """Yield the id and the function's name of each of a thread's frames. Holding a frame itself
    would keep a failed training's tensors alive."""
    frame: FrameType | None = sys._current_frames().get(thread)
    while frame is not None:
        yield id(frame), frame.f_code.co_name
        frame = frame.f_back


class Training:
    """Records a trainer's run into a directory below `parent`, unless the process is recording
    already.

    A training lasts at most as long as the innermost call of a function named `caller`, since a
    trainer that raises may not tell its callbacks. A training that begins inside another is a part
    of the outer one's step, and does nothing.
    """

    def __init__(self, caller: str, parent: Path, options: dict[str, Any], is_asked: bool) -> None:
        """`is_asked` says whether the user has chosen the directory or an option."""
        self._pid, self._thread = os.getpid(), threading.get_ident()
        self._call = next((call for call in _calls(self._thread) if call[1] == caller), None)
        self._own: record.Recording | None = None
        outer = phases.trainer
        # A new frame can have the id of one that has returned, so an outer training with the same
        # call as this one is over too.
        if isinstance(outer, Training) and (outer._call in (None, self._call) or outer.is_over()):
            outer.end()
        self._is_active = phases.trainer is None
        watching.make_room()
        if _C.step_totals(0) is None:
            self._own = record.record(parent / _new_name(), **options)
            if _is_first_rank():
                warn(f"recording into {self._own.directory}")
        elif is_asked:
            warn_once("the process is recording already, so the trainer's options are not used")
        self._meter = Meter()
        if self._is_active:
            phases.trainer = self

    @property
    def to_summarize(self) -> Path | None:
        """The directory to summarize. It is None on all ranks but the first, and if the training
        only joined a recording, since whoever began that one reports on it."""
        return self._own.directory if self._own is not None and _is_first_rank() else None

    def is_over(self) -> bool:
        return self._call is not None and self._call not in _calls(self._thread)

    def begin_steps(self, number: int) -> None:
        """`number` is the trainer's own number for its first step."""
        if self._is_active:
            _C.begin_training(number)

    def end_step(self) -> None:
        if self._is_active:
            _C.end_step()

    def metrics(self) -> dict[str, float]:
        """Return the figures of the steps since the last call, or {} if none has ended."""
        figures = self._meter.read()
        return figures if len(figures) > 1 else {}

    def end(self) -> None:
        self._meter.stop()
        if self._is_active:
            self._is_active, phases.trainer = False, None
            _C.end_training()
        if self._own is not None and os.getpid() == self._pid:
            self._own.stop()
