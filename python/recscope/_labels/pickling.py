"""Copies and pickles of a label, which have its attributes and none of its open scopes."""

import copyreg
from typing import Any

from recscope._C import record_function


def reduce(label: record_function) -> tuple[Any, ...]:
    slots = ["name", "args", *copyreg._slotnames(type(label))]  # type: ignore[attr-defined]
    values = {slot: getattr(label, slot) for slot in slots if hasattr(label, slot)}
    state = (getattr(label, "__dict__", None), values)
    return copyreg.__newobj__, (type(label),), state  # type: ignore[attr-defined]
