"""The rows of `Run.stats`: tuples of a fixed length that still have every column."""

import dataclasses
from typing import Any, NamedTuple

from recscope._reading.columns import COLUMNS


class _Items(NamedTuple):
    """Programs may rely on this tuple's length, so later columns are only attributes."""

    path: tuple[str, ...]
    count: int  # type: ignore[assignment]
    total_ns: int
    self_ns: int
    min_ns: int | None
    max_ns: int | None
    p50_ns: int | None
    p90_ns: int | None
    p99_ns: int | None
    backward_ns: int | None
    gpu_ns: int | None = None


_ATTRIBUTES = [column.name for column in COLUMNS if column.name not in _Items._fields]
_Record: Any = dataclasses.make_dataclass(
    "_Record", [*_Items._fields, *_ATTRIBUTES], repr=False, eq=False
)


class PathStats(_Items):
    """One path over the whole run. A figure that was not measured is None."""

    __module__ = "recscope"

    # pandas takes only the items of a tuple, but every field of a dataclass.
    __dataclass_fields__ = _Record.__dataclass_fields__
    __dataclass_params__ = _Record.__dataclass_params__

    def __new__(cls, *items: Any, **figures: Any) -> "PathStats":
        attributes = {name: figures.pop(name) for name in _ATTRIBUTES if name in figures}
        row = super().__new__(cls, *items, **figures)
        vars(row).update(attributes)
        return row

    def __getattr__(self, name: str) -> Any:
        # pandas 3.1 takes a dataclass that can be iterated for a tuple after all, unless it says
        # that it is one record, in the way that NumPy's records do.
        if name == "ndim":
            return 0
        if name not in _ATTRIBUTES:
            raise AttributeError(f"'PathStats' object has no attribute {name!r}")
        return None

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*self._fields, *_ATTRIBUTES)}

    def _replace(self, /, **changes: Any) -> "PathStats":
        attributes = {name: changes.pop(name, getattr(self, name)) for name in _ATTRIBUTES}
        return type(self)(*super()._replace(**changes), **attributes)

    __replace__ = _replace
