"""Keeping an archive's debug records in step with its code.

Beside each code file lies a pickle of tuples (offset in the code, range in the
author's source, ...), from which TorchScript makes its tracebacks.
"""

import itertools
import pickletools
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from recscope._legacy import limits
from recscope._legacy.report import MigrationError

_INTEGERS = {"BININT", "BININT1", "BININT2", "LONG1"}
_TUPLES = {"TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"}


class _Integer(NamedTuple):
    value: int
    start: int
    end: int


def move_offsets(name: str, records: bytes, moved: Callable[[int], int]) -> bytes:
    """Return `records` with each offset replaced by `moved(offset)`.

    The bytes are patched directly, because unpickling would run whatever the file names, and
    Python's pickler writes opcodes that PyTorch's reader does not know.
    """
    patched = bytearray()
    done = 0
    try:
        for offset in _offsets(name, records):
            if offset.start < done:
                raise ValueError("one record is inside another")
            patched += records[done : offset.start] + struct.pack("<ci", b"J", moved(offset.value))
            done = offset.end
    except MigrationError:
        raise
    except (ValueError, IndexError, struct.error) as error:
        raise MigrationError(f"the archive's {name} is damaged: {error}") from error
    patched += records[done:]
    return bytes(patched)


def _offsets(name: str, records: bytes) -> Iterator[_Integer]:
    """Yield the offset of each record.

    In both of PyTorch's layouts, a record is the only tuple that starts with an integer.
    """
    stack: list[_Integer | None] = []
    marks: list[int] = []
    for (opcode, argument, start), (_, _, end) in itertools.pairwise(pickletools.genops(records)):
        if len(stack) + len(marks) > limits.MAX_TOKENS:
            raise limits.exceeded(name, f"{limits.MAX_TOKENS:,} entries")
        if opcode.name == "MARK":
            marks.append(len(stack))
        elif opcode.name in _INTEGERS:
            assert isinstance(argument, int) and start is not None and end is not None
            stack.append(_Integer(argument, start, end))
        else:
            if pickletools.markobject in opcode.stack_before:
                first = marks.pop() - opcode.stack_before.index(pickletools.markobject)
            else:
                first = len(stack) - len(opcode.stack_before)
            taken = stack[first:]
            stack[first:] = [None] * len(opcode.stack_after)
            if opcode.name in _TUPLES and taken and taken[0] is not None:
                yield taken[0]
