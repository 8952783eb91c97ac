"""Tells the plugin which asyncio task is running, so that each has its own nesting."""

import atexit
import itertools
import sys
import weakref

from recscope import _C
from recscope._torch import internals

# Tasks get ids of their own, because a later task may reuse an address while a scope of the earlier
# one is still open. A WeakKeyDictionary would run Python code as a task dies, and an exception that
# a signal handler raised there would be lost.
_ids: dict["weakref.ref[object]", int] = {}
_new_ids = itertools.count(2, 4)  # See RecscopeTask in interface/interface.h.


def _running_task() -> int:
    asyncio = sys.modules.get("asyncio")
    loop = None if asyncio is None else asyncio._get_running_loop()
    task = None if asyncio is None or loop is None else asyncio.current_task(loop)
    if task is None and (getcurrent := getattr(sys.modules.get("greenlet"), "getcurrent", None)):
        # The greenlet that has no parent is the thread itself, and is no task.
        task = None if getcurrent().parent is None else getcurrent()
    return 0 if task is None else _ids.setdefault(weakref.ref(task, _ids.pop), next(_new_ids))


def install() -> None:
    internals.never_compile(_running_task, recursively=True)
    _C.set_hooks(_running_task)
    # A thread that asks for the GIL while the interpreter shuts down is killed on the spot.
    atexit.register(_C.remove_hooks)
