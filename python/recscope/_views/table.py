"""A run's statistics as a tree in plain text."""

from collections.abc import Iterable

from recscope._reading.columns import COLUMNS, Column, Scope
from recscope._reading.snapshot import Snapshot
from recscope._views.text import align, escape, format_duration, format_path, indent

# The headings that a narrow table does without, in turn.
DISPENSABLE = [c.heading for c in sorted(COLUMNS, key=lambda c: c.dropped) if c.dropped]


def format_figure(scope: Scope, column: Column) -> str:
    figure = scope[column]
    if column.unit == "count":
        return f"{figure:,}"
    # A scope that has never ended has no total, which is not a total of 0.
    if figure is None or (column.sum == "total" and scope.count == 0):
        return "-"
    return format_duration(figure) if column.unit == "ns" else escape(figure)


def format_scopes(
    snapshot: Snapshot,
    nodes: Iterable[int],
    *,
    is_flat: bool = False,
    width: int | None = None,
    keep: str | None = None,
) -> list[str]:
    """Return a heading and a line for each node. The column `keep` stays whatever the width."""
    columns = [column for column in snapshot.columns if column.shown != "in details"]
    rows = [["scope", *(column.heading for column in columns)]]
    for node in nodes:
        name = (
            format_path(snapshot.path(node))
            if is_flat
            else indent(snapshot.names[node], snapshot.depths[node])
        )
        rows.append([name, *(format_figure(snapshot.scopes[node], column) for column in columns)])
    return align(rows, width, [heading for heading in DISPENSABLE if heading != keep])


def format_losses(snapshot: Snapshot) -> list[str]:
    return [f"{cause}: {number:,}" for cause, number in snapshot.reader.losses().items()]
