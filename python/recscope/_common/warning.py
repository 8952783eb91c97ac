"""The one way in which the package reports trouble that the job did not ask to hear of.

_capture/bootstrap.py loads this file by its path, so it imports nothing of recscope's.
"""

import contextlib
import functools
import os
import sys
import warnings


def has_standard_error() -> bool:
    """Whether descriptor 2 is still the standard error.

    If the job has closed it, the next file that it opens gets that number. Such a file can be told
    apart because it is not inheritable.
    """
    try:
        return os.get_inheritable(2)
    except OSError:
        return False


def warn(message: str, category: type[Warning] | None = None) -> None:
    """Print a line on standard error. It never raises.

    Give a `category` only where the program itself has used recscope. The message is then a
    Python warning, which the program can filter, unless that would be an error.
    """
    message = f"recscope: {message}"
    if category is not None:
        with contextlib.suppress(category):
            warnings.warn(message, category, stacklevel=2)
            return
    if sys.stderr is not None and (sys.stderr is not sys.__stderr__ or has_standard_error()):
        with contextlib.suppress(OSError, ValueError):
            print(message, file=sys.stderr, flush=True)


warn_once = functools.cache(warn)
