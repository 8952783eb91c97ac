"""What the reader found, with names for its fields. It needs no torch."""

import enum
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from recscope._reader import Reader

ROOT = 0
UNATTRIBUTED = "(unattributed)"
# What `run --modules` puts around torch.compile's own work.
COMPILING = "(compiling)"
# How the names of process groups' own labels begin.
COLLECTIVES = ("gloo:", "mpi:", "nccl:")


class Scope(NamedTuple):
    """A path's statistics. `node` numbers it, and the row of ROOT is the unattributed time."""

    node: int
    count: int  # type: ignore[assignment]
    total_ns: int
    self_ns: int
    min_ns: int | None
    max_ns: int | None
    p50_ns: int | None
    p90_ns: int | None
    p99_ns: int | None
    backward_ns: int | None
    gpu_ns: int | None
    gpu_backward_ns: int | None


class Kernel(NamedTuple):
    name: str
    count: int  # type: ignore[assignment]
    total_ns: int
    is_backward: bool


class State(enum.IntEnum):
    RUNNING = 0
    STOPPED = 1
    GONE = 2


class Process(NamedTuple):
    host: str
    pid: int
    rank: int | None
    world_size: int
    keeps_slowest: bool
    is_worker: bool
    state: int
    first_ns: int
    last_ns: int  # The present, if it is running.


class Event(NamedTuple):
    name: str
    node: int
    args: str | None
    start_ns: int
    end_ns: int | None
    pid: int
    tid: int
    rank: int | None
    task: int

    @property
    def duration_ns(self) -> int:
        assert self.end_ns is not None
        return self.end_ns - self.start_ns


class Straggler(NamedTuple):
    rank: int
    waited_ns: int
    node: int
    is_backward: bool
    lost_ns: int


class Snapshot:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        nodes = reader.nodes()
        self.parents = [parent for parent, _ in nodes]
        self.names = [UNATTRIBUTED, *(name for _, name in nodes[1:])]
        self._paths: dict[int, tuple[str, ...]] = {}

    @cached_property
    def scopes(self) -> dict[int, Scope]:
        """By node, each after its parent."""
        return {row[0]: Scope._make(row) for row in self.reader.stats()}

    @cached_property
    def depths(self) -> list[int]:
        """By node. An outermost scope's is 1, as is that of the unattributed time."""
        depths = [1]
        for parent in self.parents[1:]:
            depths.append(1 if parent == ROOT else depths[parent] + 1)
        return depths

    @cached_property
    def processes(self) -> list[Process]:
        return [Process._make(row) for row in self.reader.processes()]

    @cached_property
    def open_events(self) -> list[list[Event]]:
        """By process, in the order of their start."""
        return [[Event._make(row) for row in rows] for rows in self.reader.open()]

    @cached_property
    def kernels(self) -> list[list[Kernel]]:
        """By node, longest first, without those of its children."""
        return [
            sorted(map(Kernel._make, rows), key=lambda kernel: -kernel.total_ns)
            for rows in self.reader.kernels()
        ]

    @cached_property
    def straggler(self) -> Straggler | None:
        found = self.reader.straggler()
        return None if found is None else Straggler._make(found)

    @cached_property
    def has_gpu_time(self) -> bool:
        return any(scope.gpu_ns or scope.gpu_backward_ns for scope in self.scopes.values())

    @property
    def is_running(self) -> bool:
        return any(process.state == State.RUNNING for process in self.processes)

    @property
    def first_ns(self) -> int:
        return min(process.first_ns for process in self.processes)

    @property
    def last_ns(self) -> int:
        return max(process.last_ns for process in self.processes)

    def path(self, node: int) -> tuple[str, ...]:
        if node not in self._paths:
            names, above = [self.names[node]], self.parents[node]
            while above != ROOT and above not in self._paths:
                names.append(self.names[above])
                above = self.parents[above]
            start = () if above == ROOT else self._paths[above]
            self._paths[node] = start + tuple(reversed(names))
        return self._paths[node]

    def select(self, depth: int | None = None, text: str | None = None) -> list[int]:
        """Return the nodes down to `depth` whose names hold `text`, in any case, with those
        above and below them."""
        nodes = [node for node in self.scopes if depth is None or self.depths[node] <= depth]
        if not text:
            return nodes
        chosen: set[int] = set()
        for node in nodes:
            is_below = self.depths[node] > 1 and self.parents[node] in chosen
            if is_below or text.casefold() in self.names[node].casefold():
                chosen.add(node)
        for node in reversed(nodes):
            if node in chosen and self.depths[node] > 1:
                chosen.add(self.parents[node])
        return [node for node in nodes if node in chosen]

    def sort_siblings(self, nodes: Iterable[int], key: Callable[[int], Any]) -> list[int]:
        """Return `nodes`, which include their parents, with each still after its parent."""
        children = defaultdict(list)
        for node in sorted(nodes, key=key)[::-1]:
            children[self.parents[node]].append(node)
        ordered, pending = [], children.pop(ROOT, [])
        while pending:
            ordered.append(pending.pop())
            pending += children.pop(ordered[-1], [])
        return ordered
