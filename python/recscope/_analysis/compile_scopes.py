"""Finds the scopes that time torch.compile's own work."""

from recscope._common.names import COMPILING
from recscope._reading.snapshot import Snapshot


def inside_compilation(snapshot: Snapshot) -> set[int]:
    """Return the nodes below any scope of compiling."""
    nodes: set[int] = set()
    for node, parent in enumerate(snapshot.parents):
        if parent in nodes or snapshot.names[parent] == COMPILING:
            nodes.add(node)
    return nodes


def compiling_ns(snapshot: Snapshot) -> int:
    """Return the time of compiling, without counting a nested compilation twice."""
    inside = inside_compilation(snapshot)
    return sum(
        scope.total_ns
        for node, scope in snapshot.scopes.items()
        if snapshot.names[node] == COMPILING and node not in inside
    )
