"""record_function for PyTorch, cheap and safe enough to leave on."""

import os as _os
import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

__version__ = "0.1.0"


def _is_the_command() -> bool:
    """Whether this process is `recscope` or `python -m recscope`, which must start at once."""
    argv: list[str] = getattr(_sys, "argv", None) or [""]
    if argv[0] == "-m":  # Until Python has found the module.
        return _sys.orig_argv[-len(argv) :][:1] in (["recscope"], ["-mrecscope"])
    return _os.path.basename(argv[0]) == "recscope"


if _TYPE_CHECKING or not _is_the_command():
    from recscope._api import *  # noqa: F403
    from recscope._api import __all__ as __all__
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module 'recscope' has no attribute {name!r}")
        from recscope import _api

        return getattr(_api, name)
