"""What torch.compile itself took."""

from recscope._common.names import COMPILING
from recscope._reading.snapshot import Snapshot


def inside_compilation(snapshot: Snapshot) -> set[int]:
    nodes: set[int] = set()
    for node, parent in enumerate(snapshot.parents):
        if parent in nodes or snapshot.names[parent] == COMPILING:
            nodes.add(node)
    return nodes


def compiling_ns(snapshot: Snapshot) -> int:
    inside = inside_compilation(snapshot)
    return sum(
        scope.total_ns
        for node, scope in snapshot.scopes.items()
        if snapshot.names[node] == COMPILING and node not in inside
    )
