"""The close-ups of one process, as recording/format/close_ups.h describes them."""

import enum
import functools
import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

# Maps LibTorch's name of a dtype to torch's, where putting it in lower case is not enough.
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}


class Precision(enum.IntFlag):
    """Which precisions the host's processor multiplies in hardware."""

    KNOWN = 1
    BFLOAT16 = 2
    FLOAT16 = 4


class Transfer(enum.IntFlag):
    """Whether an operator waits for a device, or copies between it and the host."""

    WAITS = 1
    COPIES = 2
    IS_PINNED = 4


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    device: str

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        """Its size in bytes. Nearly every dtype has its bits in its name."""
        bits = re.search(r"\d+", self.dtype)
        return self.elements * (int(bits[0]) if bits else 8) // 8


def _tensor(fields: dict[str, Any]) -> Tensor:
    device = str(fields.pop("on", "cpu"))
    ((dtype, shape),) = fields.items()
    return Tensor(_DTYPES.get(dtype, dtype.lower()), tuple(map(int, shape)), device)


@functools.lru_cache(maxsize=4096)
def arguments_of(text: str) -> list[Any]:
    """Decode an operator's arguments: tensors, integers, lists of those, and None for others."""
    try:
        return list(json.loads(text, object_hook=_tensor))
    except (TypeError, ValueError, RecursionError):  # Only a damaged file has such text.
        return []


def tensors_in(arguments: Sequence[Any]) -> Iterator[Tensor]:
    for each in arguments:
        if isinstance(each, Tensor):
            yield each
        elif isinstance(each, list):
            yield from tensors_in(each)


class LineRow(NamedTuple):
    file: str
    line: int
    function: str
    is_library: bool


class LayerRow(NamedTuple):
    """The calls of one module from within another."""

    parent: int
    line: int
    name: str
    module_class: str
    calls: int
    forward_ns: int


class OperatorRow(NamedTuple):
    """The calls of an operator or an autograd node that agree in all but their time."""

    parent: int
    layer: int
    line: int
    phase: int
    is_node: bool
    is_rerun: bool
    name: str
    arguments: str
    calls: int
    self_ns: int
    lead_ns: int
    transfer: int
    device_ns: int
    idle_ns: int


class CloseUp(NamedTuple):
    """One observed step, or a part of a long one. Rows refer to each other by numbers from 1."""

    lines: Sequence[LineRow]
    layers: Sequence[LayerRow]
    operators: Sequence[OperatorRow]
    step: int
    # This is 0 for a part of a step. Otherwise it tells which kind of event ended the step.
    turn: int
    phases: Sequence[int]
    calls: int
    input_elements: int
    tokens: int
    padding: int
    spare_padding: int
    padded_length: int
    precisions: int
    is_timed_on_device: bool

    @property
    def is_whole(self) -> bool:
        return self.turn != 0

    def work_in(self, phases: Collection[int]) -> int:
        """Return the time of `phases`. If the close-up was timed on a device, that is the device
        time of the work that they launched."""
        if self.is_timed_on_device:
            return sum(row.device_ns for row in self.operators if row.phase in phases)
        return sum(self.phases[phase] for phase in phases)


def whole_steps(close_ups: Sequence[CloseUp]) -> list[CloseUp]:
    """Return the close-ups of whole steps of the loop that the job was last in.

    If any was timed on a device, the others are left out, so that all times come from one clock.
    """
    whole = [each for each in close_ups if each.is_whole]
    whole = [each for each in whole if each.is_timed_on_device] or whole
    return [each for each in whole if each.turn == whole[-1].turn]
