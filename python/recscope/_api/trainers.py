"""The code that the integrations with trainers share. It loads the plugin only when an integration
is used, so that importing one works without the plugin."""

import inspect
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recscope._common.launchers import RUNS
from recscope._common.timeouts import call_within
from recscope._plugin.loader import load_plugin

if TYPE_CHECKING:
    from recscope._capture.training import Training

StrPath = str | os.PathLike[str]

_LONGEST_READING_S = 10


class Plan:
    """The directory and the options with which to record each training. Bad options raise here, and
    not only once the training begins."""

    def __init__(self, directory: StrPath | None, options: dict[str, Any]) -> None:
        load_plugin()
        from recscope._capture.record import record

        if "step" in options:
            raise TypeError("the trainer ends the steps, so there is no option 'step'")
        inspect.signature(record).bind("", **options)
        self._parent = None if directory is None else Path(directory)
        self._options = options

    def begin(self, caller: str) -> "Training":
        load_plugin()  # A spawned rank unpickles the plan, and so has not run __init__.
        from recscope._capture.training import Training

        is_asked = self._parent is not None or bool(self._options)
        return Training(caller, self._parent or RUNS, self._options, is_asked)


def finish(training: "Training") -> str:
    """End the recording, and return its summary. That is empty on all ranks but the first, and
    where the training only joined a recording, as under `recscope run`."""
    training.end()
    if (directory := training.to_summarize) is None:
        return ""
    from recscope._views.summary import format_brief

    def read() -> str:
        try:
            return format_brief(directory)
        except Exception as error:  # A failed summary must not fail a training that has succeeded.
            return f"cannot read {directory}: {error}"

    return call_within(_LONGEST_READING_S, read) or f"cannot read {directory}: it does not answer"
