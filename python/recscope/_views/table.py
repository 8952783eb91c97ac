"""A run's statistics as a tree in plain text."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from recscope._reading.columns import COLUMNS, Column, Scope
from recscope._reading.formatting import (
    abbreviate,
    escape,
    format_bytes,
    format_duration,
    format_path,
)
from recscope._reading.snapshot import Snapshot
from recscope._views.text import align, format_share, indent

# The columns that a narrow table drops, in that order.
DISPENSABLE = [c.heading for c in sorted(COLUMNS, key=lambda c: c.dropped) if c.dropped]


def format_figure(scope: Scope, column: Column) -> str:
    figure = scope[column]
    if column.unit == "count":
        return f"{figure:,}"
    # A scope that has never ended has no total, which is not a total of 0.
    if figure is None or (column.sum == "total" and scope.count == 0):
        return "-"
    if column.unit == "bytes":
        return format_bytes(figure)
    return format_duration(figure) if column.unit == "ns" else escape(figure)


def format_name(
    snapshot: Snapshot, node: int, *, is_flat: bool = False, shows_parent: bool = True
) -> str:
    """Return the first cell of a row: a whole path, or a line of a tree."""
    name, depth = snapshot.names[node], snapshot.depths[node]
    if is_flat:
        label = format_path(snapshot.path(node))
    elif depth > 1 and shows_parent:
        label = indent(abbreviate(name, snapshot.names[snapshot.parents[node]]), depth)
    else:
        label = indent(name, depth)
    folded = snapshot.scopes[node].folded
    return f"{label} (x{folded:,})" if folded > 1 else label


class _Field(NamedTuple):
    """A column of the text, which holds either a figure or its share of the run."""

    column: Column
    is_share: bool = False

    def format(self, snapshot: Snapshot, node: int) -> str:
        figure = format_figure(snapshot.scopes[node], self.column)
        if self.is_share and figure != "-":
            return format_share(snapshot.share(node, self.column))
        return figure


def _fields(snapshot: Snapshot, keep: str | None) -> Iterator[_Field]:
    for column in snapshot.columns:
        if column.shown != "in details":
            yield _Field(column)
            if column.whole and (column.includes_children or column.heading == keep):
                yield _Field(column, is_share=True)


def _order_of_dropping(fields: list[_Field], keep: str | None) -> list[_Field]:
    """Return the fields that a narrow table drops, in turn: the details of a call, then the shares,
    and then the figures that had a share."""
    with_share = {field.column for field in fields if field.is_share}

    def key(field: _Field) -> tuple[bool, bool, bool, float]:
        column = field.column
        is_kept = column.heading == keep
        return is_kept, column in with_share, not field.is_share, column.dropped or math.inf

    return sorted(
        (f for f in fields if f.is_share or (f.column.dropped and f.column.heading != keep)),
        key=key,
    )


def format_cells(
    snapshot: Snapshot, nodes: Iterable[int], *, is_flat: bool = False, keep: str | None = None
) -> list[list[str]]:
    """Return the headings and a row for each node."""
    fields = list(_fields(snapshot, keep))
    rows = [["scope", *("%" if field.is_share else field.column.heading for field in fields)]]
    shown = dict.fromkeys(nodes)
    for node in shown:
        shows_parent = snapshot.parents[node] in shown
        name = format_name(snapshot, node, is_flat=is_flat, shows_parent=shows_parent)
        rows.append([name, *(field.format(snapshot, node) for field in fields)])
    return rows


def format_scopes(
    snapshot: Snapshot,
    nodes: Iterable[int],
    *,
    is_flat: bool = False,
    width: int | None = None,
    keep: str | None = None,
) -> list[str]:
    """Return a heading and a line for each node. The column `keep` stays whatever the width."""
    fields = list(_fields(snapshot, keep))
    rows = format_cells(snapshot, nodes, is_flat=is_flat, keep=keep)
    return align(rows, width, [1 + fields.index(f) for f in _order_of_dropping(fields, keep)])


def format_losses(snapshot: Snapshot) -> list[str]:
    return [f"{cause}: {number:,}" for cause, number in snapshot.reader.losses().items()]
