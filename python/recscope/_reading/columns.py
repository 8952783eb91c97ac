"""The figures of a path, as recording/read/columns.h declares them."""

from typing import Any, Literal, NamedTuple

from recscope import _reader

Figure = int | str | None  # It is None if it was not measured.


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


COLUMNS = _reader.columns()
TABLE_COLUMNS = [column for column in COLUMNS if column.shown != "in details"]


class Scope:
    """A path's figures. `node` numbers the path. Views walk the columns with `scope[column]`."""

    # Every column is an attribute. Rules read these by name, so they have types.
    count: int
    total_ns: int
    max_ns: int | None
    p50_ns: int | None

    def __init__(self, node: int, figures: list[Figure], folded: int = 1) -> None:
        self.node = node
        self.folded = folded  # How many siblings it stands for. Only a group has more than one.
        vars(self).update(zip((column.name for column in COLUMNS), figures, strict=True))

    def __getitem__(self, column: Column) -> Any:
        return getattr(self, column.name)

    def figures(self) -> dict[str, Any]:
        figures = {column.name: self[column] for column in COLUMNS}
        return figures | {"folded": self.folded} if self.folded > 1 else figures
