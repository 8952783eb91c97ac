"""One run of a trainer, from its set-up to its end. The trainers' own modules only wire it in."""

import inspect
import itertools
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch

from recscope._library import load_plugin

load_plugin()

from recscope import _C, _launchers, _torch_private  # noqa: E402
from recscope._capture import phases, record  # noqa: E402
from recscope._capture.meter import Meter  # noqa: E402
from recscope._warning import warn, warn_once  # noqa: E402

StrPath = str | os.PathLike[str]

_trainings = itertools.count()


def checked(options: dict[str, Any]) -> dict[str, Any]:
    """Raise now for an option that `record` would refuse once the model has been loaded."""
    if "step" in options:
        raise TypeError("the trainer ends the steps, so there is no option 'step'")
    inspect.signature(record.record).bind("", **options)
    return options


def _new_directory() -> Path:
    script = Path(sys.argv[0]).stem if sys.argv and not sys.argv[0].startswith("-") else ""
    number = next(_trainings)
    name = f"{script or 'train'}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    name += f"-{number}" * bool(number)
    return _launchers.RUNS / _torch_private.agree_with_ranks(f"recscope/{number}", name)


def _is_speaker() -> bool:
    distributed = torch.distributed
    return not (distributed.is_available() and distributed.is_initialized()) or (
        distributed.get_rank() == 0
    )


class Training:
    """It makes a recording of its own, unless the process is recording already."""

    def __init__(self, directory: StrPath | None, options: dict[str, Any]) -> None:
        if record.end_training is not None:
            record.end_training()
        self._own: record.Recording | None = None
        if _C.step_totals(0) is None:
            self._own = record.record(
                _new_directory() if directory is None else directory, **options
            )
            if _is_speaker():
                warn(f"recording into {self._own.directory}")
        elif directory is not None or options:
            warn_once("the process is recording already, so the trainer's options are not used")
        self._pid = os.getpid()
        self._meter = Meter()
        self._has_ended = False
        record.end_training = self.end

    def begin_steps(self, number: int) -> None:
        """`number` is what the trainer calls its first step."""
        if not self._has_ended:
            phases.set_training(number)

    def end_step(self) -> None:
        if not self._has_ended:
            phases.step()

    def metrics(self) -> dict[str, float]:
        """Return nothing if no step has ended since the last call."""
        figures = self._meter.read()
        return figures if len(figures) > 1 else {}

    def end(self) -> None:
        if self._has_ended:
            return
        self._has_ended, record.end_training = True, None
        self._meter.stop()
        phases.set_training(None)
        if self._own is not None and os.getpid() == self._pid:
            self._own.stop()

    def summary(self) -> str:
        """Return the findings. Whoever made a recording that this has joined reports on that."""
        if self._own is None or not _is_speaker():
            return ""
        from recscope._views.summary import format_brief  # A job that fails need not pay for it.

        try:
            return format_brief(self._own.directory)
        except Exception as error:  # The training has succeeded.
            return f"cannot read {self._own.directory}: {error}"
