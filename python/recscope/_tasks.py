"""Tells the plugin which asyncio task is running, so that each has its own nesting."""

import atexit
import sys

from recscope import _C, _torch_private


def _running_task() -> object:
    asyncio = sys.modules.get("asyncio")
    loop = None if asyncio is None else asyncio._get_running_loop()
    return None if asyncio is None or loop is None else asyncio.current_task(loop)


def install() -> None:
    _torch_private.never_compile(_running_task, recursively=True)
    _C.set_task_finder(_running_task)
    # A thread that asks for the GIL while the interpreter shuts down is killed on the spot.
    atexit.register(_C.set_task_finder, None)
