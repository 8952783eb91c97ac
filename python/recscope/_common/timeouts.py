"""Calls that touch the output directory, whose file system may hang."""

import threading
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def call_within(seconds: float, function: Callable[[], _Result]) -> _Result | None:
    """Call `function` on a thread. If it takes over `seconds`, leave it running and return None."""
    results: list[_Result] = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(seconds)
    return results[0] if results else None
