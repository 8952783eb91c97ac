"""Python runs a signal's handler in whatever code comes next, which may be code that the plugin
called. What the handler raises there is meant for the job."""

import inspect
import traceback
from types import FrameType

from recscope import _torch_private


def is_from_a_handler(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return isinstance(error, KeyboardInterrupt) or any(_is_handler(frame) for frame, _ in frames)


def _is_handler(frame: FrameType) -> bool:
    """A handler may have uninstalled itself, but only it is given the frame that it interrupted."""
    names, rest, _, values = inspect.getargvalues(frame)
    arguments = [values.get(name) for name in names]
    if rest is not None and isinstance(values.get(rest), tuple):
        arguments += values[rest]
    return frame.f_back is not None and any(each is frame.f_back for each in arguments)


_torch_private.never_compile(is_from_a_handler, recursively=True)
