"""Brings a process that `recscope run` started, or any of its descendants, into the recording."""

import atexit
import os
from typing import Any

from recscope._library import load_plugin

_HOSTED = "RECSCOPE_RUN_HOSTED"


def join(plan: dict[str, Any], is_main: bool) -> None:
    # The import of torch that led here may be part of the import of recscope.
    load_plugin()
    from recscope import _C, _automatic_labels, _gpu, _ranks, _record
    from recscope._tracing import printable

    if plan["gpu"] and is_main:
        _C.check_gpu()
        atexit.register(_gpu.note_if_there_was_no_gpu)
    fields = (
        os.fsencode(plan["directory"]),
        plan["ops"],
        plan["gpu"],
        printable(plan["keep_slowest"]),
        plan["run"],
        plan["epoch_ns"],
    )
    # After an exec, the main file is that of the program before.
    if is_main and os.environ.get(_HOSTED) != str(plan["run"]):
        _C.host_recording(*fields)
        os.environ[_HOSTED] = str(plan["run"])
    else:
        _C.join_recording(*fields)
    _record.directory_of_run = plan["directory"]
    _ranks.watch_rank()
    if plan["gpu"]:
        _gpu.attach_when_cuda_starts(plan["run"])
    if plan["modules"]:
        _automatic_labels.label_every_module()
