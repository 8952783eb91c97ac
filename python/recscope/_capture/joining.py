"""Brings a process into a recording that another began, once it has imported torch."""

import atexit
import os
from typing import Any

from recscope._capture.config import RecordingConfig
from recscope._common.names import printable
from recscope._plugin.loader import load_plugin

# This module runs inside the import of torch, so recscope's own import hook may not have loaded the
# plugin yet.
load_plugin()

from recscope import _C  # noqa: E402
from recscope._capture import gpu, watching  # noqa: E402
from recscope._labels import automatic, torch_labels  # noqa: E402


def join(config: RecordingConfig, is_host: bool = False) -> None:
    with watching.beginning(config):
        (_C.host_recording if is_host else _C.join_recording)(config)
    if config.gpu:
        gpu.attach_when_cuda_starts()


def join_run(plan: dict[str, Any], main_pid: int, is_first: bool) -> None:
    """Join the recording of `recscope run`, in the process that the command became or a descendant.

    `main_pid` is the pid of the former. `is_first` says that no ancestor of this process is
    recorded, as when a shell script has started it.
    """
    is_main = os.getpid() == main_pid
    if plan["gpu"] and is_main:
        _C.check_gpu()
        atexit.register(gpu.note_if_there_was_no_gpu)
    config = RecordingConfig(
        os.fsencode(plan["directory"]),
        plan["ops"],
        plan["gpu"],
        printable(plan["keep_slowest"]),
        printable(plan["step"]),
        plan["run"],
        main_pid,
        is_restored=True,
        follow_tasks=plan["follow_tasks"],
        memory=plan["memory"],
        close_ups=plan["close_ups"],
    )
    # After an exec, the main file belongs to the program that ran before, so this one joins as a
    # child.
    join(config, is_host=is_main and is_first)
    if is_first:
        _C.set_role("main")
    watching.directory_of_run = plan["directory"]
    if not plan["keep_torch_labels"]:
        torch_labels.replace_torch_labels()
    if plan["modules"]:
        automatic.label_every_module()
