"""A run's rows as a pandas DataFrame."""

import importlib
from collections.abc import Iterable, Sequence
from typing import Any

from recscope._reading.phases import PHASES

# The fields that become one column for each phase, with the prefix of those columns.
_SPREAD = {"phases": "", "device_phases": "device_"}


def _cells(field: str, value: Any) -> dict[str, Any]:
    if field not in _SPREAD:
        return {field: value}
    return {f"{_SPREAD[field]}{phase}_ns": value and value[phase] for phase in PHASES}


def frame_of(rows: Iterable[Any], fields: Sequence[str]) -> Any:
    pandas = importlib.import_module("pandas")  # pandas is an optional dependency.
    columns = [column for field in fields for column in _cells(field, None)]
    records = [
        [cell for field in fields for cell in _cells(field, getattr(row, field)).values()]
        for row in rows
    ]
    frame = pandas.DataFrame(records, columns=columns, dtype=object)
    # A column with a None would otherwise become floats, which cannot hold a time in nanoseconds.
    whole = [name for name in columns if {int} == set(map(type, frame[name].dropna()))]
    return frame.astype(dict.fromkeys(whole, "Int64"))
