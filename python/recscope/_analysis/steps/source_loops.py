"""Tells a job that is stuck in its loop from one that has left it, by the loop's source."""

import ast
import contextlib
import functools
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from recscope._reading.steps import Frame


@functools.lru_cache(maxsize=64)
def _loops_in(file: str) -> list[range] | None:
    """Return the range of lines of each loop in a file, or None if it cannot be parsed."""
    with contextlib.suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if os.path.isfile(file):
            return [
                range(node.lineno, (node.end_lineno or node.lineno) + 1)
                for node in ast.walk(ast.parse(Path(file).read_bytes()))
                if isinstance(node, ast.For | ast.AsyncFor | ast.While)
            ]
    return None


def _from_the_users(stack: Sequence[Frame]) -> Sequence[Frame]:
    """Drop the frames that start the user's code. They have loops of their own, such as that of a
    notebook's kernel."""
    return stack[next((i for i, frame in enumerate(stack) if not frame.is_library), 0) :]


def _may_share_a_loop(one: Sequence[Frame], other: Sequence[Frame]) -> bool:
    """Whether two stacks may be inside one loop. Where the source is gone, they may."""
    for frame, peer in zip(_from_the_users(one), _from_the_users(other), strict=False):
        if (frame.file, frame.function) != (peer.file, peer.function):
            return False
        loops = _loops_in(frame.file)
        if loops is None and not frame.is_library:
            return True
        if any(frame.line in loop and peer.line in loop for loop in loops or ()):
            return True
        if frame.line != peer.line:
            return False
    return True


def has_left_the_loop(stack: Sequence[Frame], steps: Iterable[Sequence[Frame]]) -> bool:
    """Whether `stack` is outside the loop of the steps. `steps` are stacks that were sampled inside
    steps. If there are none, any loop of the user's may be that loop."""
    if not stack or stack[0].module == "threading.py":  # A server's thread has no such loop.
        return False
    if peers := list(filter(None, steps)):
        return not any(_may_share_a_loop(stack, peer) for peer in peers)
    loops = [(f.line, _loops_in(f.file)) for f in stack if not f.is_library]
    return all(each is not None and not any(line in x for x in each) for line, each in loops)


def may_be_inside(stack: Sequence[Frame], start: Frame) -> bool:
    """Whether the stack may be inside the loop whose header is at the line `start`."""
    loop = next((each for each in _loops_in(start.file) or () if each.start == start.line), None)
    return loop is None or not stack or any(x.file == start.file and x.line in loop for x in stack)
