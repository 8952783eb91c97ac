"""Which rows a table shows, and in what order."""

from collections.abc import Collection, Sequence
from typing import Any

from recscope._reading.columns import TABLE_COLUMNS
from recscope._reading.grouping import GROUPS
from recscope._reading.snapshot import ROOT, Snapshot

_BY_HEADING = {column.heading: column for column in TABLE_COLUMNS}
SORTS = [*_BY_HEADING, "name"]


def _check_text(name: str, value: object, choices: Collection[str] = ()) -> None:
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{name} must be a str or None, not {type(value).__name__}")
    if value is not None and choices and value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


class Selection:
    """The options that `recscope report` and `Run.table` share."""

    def __init__(
        self,
        depth: int | None = None,
        sort: str | None = None,
        filter: str | None = None,
        group: str | None = None,
    ) -> None:
        if isinstance(depth, bool) or not isinstance(depth, int | None):
            raise TypeError(f"depth must be an int or None, not {type(depth).__name__}")
        if depth is not None and depth < 1:
            raise ValueError(f"depth must be at least 1, not {depth}")
        _check_text("sort", sort, SORTS)
        _check_text("filter", filter)
        _check_text("group", group, GROUPS)
        if group == "class" and depth is not None:
            raise ValueError("classes form no tree, so they have no depth: try grouping by layer")
        self._depth, self._sort, self._filter, self._group = depth, sort, filter, group

    def apply(self, snapshot: Snapshot, *, is_flat: bool = False) -> tuple[Snapshot, list[int]]:
        """Return the snapshot to show, which may be a grouped one, and its chosen nodes.

        Each node comes after its parent, unless `is_flat` lets the order cross the levels.
        """
        if self._group is not None:
            snapshot = GROUPS[self._group](snapshot)
        nodes = snapshot.select(self._depth, self._filter)
        if (sort := self._sort) is None:
            return snapshot, nodes

        def key(node: int) -> Any:
            if sort == "name":
                return snapshot.names[node]
            column = _BY_HEADING[sort]
            figure = snapshot.scopes[node][column]
            return (figure is None, figure or "") if column.unit == "text" else -(figure or 0)

        return snapshot, sorted(nodes, key=key) if is_flat else snapshot.sort_siblings(nodes, key)


def largest(snapshot: Snapshot, nodes: Sequence[int], limit: int) -> list[int]:
    """Return the `limit` nodes with the largest shares of the run, as a tree, largest first.

    In `nodes`, each must come after its parent. Forward, backward and GPU time all count.
    """
    columns = [
        column for column in snapshot.columns if column.includes_children and not column.part_of
    ]
    weights = {node: sum(snapshot.share(node, c) or 0.0 for c in columns) for node in nodes}
    # No node may outweigh its parent, though the parent may be open and have no total yet.
    for node in reversed(nodes):
        if (parent := snapshot.parents[node]) != ROOT:
            weights[parent] = max(weights[parent], weights[node])
    chosen = sorted(nodes, key=lambda node: -weights[node])[:limit]
    return snapshot.sort_siblings(chosen, lambda node: -weights[node])
