"""Carries a scope across a graph break, so that it stays one scope.

At a break inside `with`, Dynamo's code calls something to get a context manager
for the instruction that broke, and hands something to the function that resumes,
which calls it and enters the result. Both run uncompiled or are traced again.
"""

import sys

from recscope._C import SlotTable, record_function
from recscope._torch import internals


class Resumed(record_function):
    """Holds a scope that is already open. Leaving `with` ends it."""

    def __call__(self) -> "Resumed":  # type: ignore[override]
        return self

    def __enter__(self) -> "Resumed":
        return self


class EndsOnError:
    """The context manager around the instruction that broke, which ends the scope if that raises.

    Dynamo never passes the exception to `__exit__`, so this looks at `sys.exc_info()`.
    """

    def __init__(self, resumed: Resumed) -> None:
        self._resumed = resumed
        self._handled = sys.exc_info()[1]

    def __call__(self) -> "EndsOnError":
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if sys.exc_info()[1] is not self._handled:
            self._resumed.__exit__(None, None, None)


def suspend(table: SlotTable, slot: int) -> Resumed:
    return table.give_to(slot, Resumed(""))


internals.never_compile(
    suspend,
    Resumed.__call__,
    Resumed.__enter__,
    EndsOnError.__init__,
    EndsOnError.__call__,
    EndsOnError.__enter__,
    EndsOnError.__exit__,
)
