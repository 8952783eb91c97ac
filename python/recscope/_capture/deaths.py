"""Notes the threads, tasks and children that die, since a hang may wait for one."""

import functools
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from recscope import _C
from recscope._capture import notes
from recscope._torch import patching

_LONGEST_NAME = 200


def _note(key: str, error: BaseException | None) -> None:
    """Note the exception's type and line. Its message may hold the job's data, and is left out."""
    if error is not None and not isinstance(error, SystemExit):
        line = notes.own_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        name = threading.current_thread().name[:_LONGEST_NAME]
        notes.note(key, name=name, error=type(error).__name__, line=line)


def _end_thread(invoke_hook: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    _note("dead thread", sys.exc_info()[1])
    invoke_hook(thread)


def watch_thread(thread: Any) -> None:
    if hook := vars(thread).get("_invoke_excepthook"):
        thread._invoke_excepthook = functools.partial(_end_thread, hook)


def _fail_task(original: Callable[..., None], future: object, exception: Any) -> None:
    if isinstance(exception, Exception) and exception.__traceback__:
        _note("failed task", exception)
    original(future, exception)


def _run_child(run: Callable[[], None]) -> None:
    try:
        run()
    except Exception as error:
        _C.open_file()
        _note("death", error)
        # The job prints the traceback, which must not show this frame of recscope's.
        if error.__traceback__ is not None:
            error.__traceback__ = error.__traceback__.tb_next
        raise


def _start_child(original: Callable[..., int], process: Any, *args: Any, **kwargs: Any) -> int:
    vars(process)["run"] = functools.partial(_run_child, process.run)
    return original(process, *args, **kwargs)


def _poll_child(original: Callable[..., int | None], child: Any, flag: int = os.WNOHANG) -> Any:
    was_alive, code = child.returncode is None, original(child, flag)
    if was_alive and code is not None and code < 0 and -code != signal.SIGTERM:
        notes.note("killed child", pid=child.pid, status=-code)
    return code


def install() -> None:
    for patch in (
        patching.Patch("concurrent.futures:Future.set_exception", "self, exception", _fail_task),
        patching.Patch("multiprocessing.process:BaseProcess._bootstrap", "...", _start_child),
        patching.Patch("multiprocessing.popen_fork:Popen.poll", "self, flag", _poll_child),
    ):
        patching.apply("naming what a hang waits for, once that has died", [patch])
