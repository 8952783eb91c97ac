"""The figures of a path, as recording/read/columns.h declares them."""

from typing import Any, Literal, NamedTuple

from recscope import _reader


class Column(NamedTuple):
    name: str
    heading: str
    title: str
    meaning: str
    unit: Literal["count", "ns", "text", "bytes"]
    sum: Literal["total", "charged", "least", "most", "percentile", "agreed", "held"]
    shown: Literal["always", "if measured", "in details"]
    whole: str
    part_of: str
    dropped: int

    @property
    def includes_children(self) -> bool:
        """Whether a scope's figure already holds those of the scopes inside it."""
        return self.sum in ("charged", "held") or self.name == self.whole

    @property
    def percent(self) -> int:
        """Which percentile it is, which its name says: 99 for `p99_ns`."""
        return int("".join(filter(str.isdigit, self.name)))


COLUMNS = [Column(**fields) for fields in _reader.columns()]
TABLE_COLUMNS = [column for column in COLUMNS if column.shown != "in details"]


class Scope:
    """A path's figures. `node` numbers the path. Views walk the columns with `scope[column]`."""

    # Those that rules read by name.
    count: int
    total_ns: int
    max_ns: int | None
    p50_ns: int | None

    folded = 1  # How many siblings it stands for. Only a group has more than one.

    def __init__(self, node: int, figures: list[Any]) -> None:
        self.node = node
        vars(self).update(zip((column.name for column in COLUMNS), figures, strict=True))

    def __getitem__(self, column: Column) -> Any:
        return getattr(self, column.name)

    def figures(self) -> dict[str, Any]:
        return {column.name: self[column] for column in COLUMNS}
