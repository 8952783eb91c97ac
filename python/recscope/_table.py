"""A run's statistics as a tree in plain text."""

from collections.abc import Iterable

from recscope._snapshot import Scope, Snapshot
from recscope._text import align, format_duration, format_path, indent

OWN_TIMES = {
    "total": "total_ns",
    "self": "self_ns",
    "p50": "p50_ns",
    "p99": "p99_ns",
    "max": "max_ns",
}
GPU_TIMES = {"gpu": "gpu_ns", "gpu-backward": "gpu_backward_ns"}
# What is charged to a scope, though it may happen after the scope has ended.
CHARGED_TIMES = {"backward": "backward_ns", **GPU_TIMES}
COLUMNS = {"count": "count", **OWN_TIMES, **CHARGED_TIMES}
_DISPENSABLE = ["max", "p50", "self", "p99", "count", "backward", "gpu-backward"]


def _cell(scope: Scope, column: str) -> str:
    if column == "count":
        return f"{scope.count:,}"
    # A scope that has never ended has no total, which is not a total of 0.
    is_unknown = column in OWN_TIMES and scope.count == 0
    return format_duration(None if is_unknown else getattr(scope, COLUMNS[column]))


def shown(columns: dict[str, str], snapshot: Snapshot) -> dict[str, str]:
    """Return `columns` without those of GPU time, if there is none."""
    return {
        name: field
        for name, field in columns.items()
        if snapshot.has_gpu_time or name not in GPU_TIMES
    }


def format_scopes(
    snapshot: Snapshot,
    nodes: Iterable[int],
    *,
    is_flat: bool = False,
    width: int | None = None,
    keep: str | None = None,
) -> list[str]:
    """Return a heading and a line for each node. The column `keep` stays whatever the width."""
    columns = shown(COLUMNS, snapshot)
    rows = [["scope", *columns]]
    for node in nodes:
        name = (
            format_path(snapshot.path(node))
            if is_flat
            else indent(snapshot.names[node], snapshot.depths[node])
        )
        rows.append([name, *(_cell(snapshot.scopes[node], column) for column in columns)])
    return align(rows, width, [name for name in _DISPENSABLE if name != keep])


def format_losses(snapshot: Snapshot) -> list[str]:
    return [f"{cause}: {number:,}" for cause, number in snapshot.reader.losses()]
