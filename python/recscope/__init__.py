"""record_function for PyTorch, cheap and safe enough to leave on."""

import os as _os
import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

__version__ = "0.1.0"


def _is_the_command() -> bool:
    """Whether this process is `recscope` or `python -m recscope`, which must start at once."""
    program = _sys.orig_argv[-len(_sys.argv) :][:1] if getattr(_sys, "argv", None) else []
    return any(_os.path.basename(name) in ("recscope", "-mrecscope") for name in program)


if _TYPE_CHECKING or not _is_the_command():
    from recscope._api import *  # noqa: F403
    from recscope._api import __all__ as __all__
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module 'recscope' has no attribute {name!r}")
        from recscope import _api

        return getattr(_api, name)
