"""A recording at the moment of reading: its tree of paths, its processes and their events."""

import enum
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from recscope._reader import Reader
from recscope._reading.columns import COLUMNS, Column, Scope
from recscope._reading.kernel_times import KernelTimes
from recscope._reading.memory import Pressure
from recscope._reading.ranks import OwnScope, RankComparison, Waiting
from recscope._reading.steps import Accelerators, Frame, Life, Numbering, Pulse, Steps

_Result = TypeVar("_Result")

ROOT = 0
UNATTRIBUTED = "(unattributed)"
# Process groups label their own work with names that begin like this.
COLLECTIVES = ("gloo:", "mpi:", "nccl:")


def is_collective(name: str) -> bool:
    """Whether `name` is the label of a collective. Sends and receives do not count, since their
    labels stay open while the rank keeps working."""
    return name.startswith(COLLECTIVES) and not name.partition(":")[2].startswith(("send", "recv"))


class Node(NamedTuple):
    """A path in the tree, which is its parent's path and one more name."""

    parent: int
    name: str


class Bucket(NamedTuple):
    """A bar of a histogram: the calls that took at least `low_ns`, and less than `high_ns`."""

    low_ns: int
    high_ns: int
    calls: int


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
    role: str
    attempt: int
    state: int
    first_ns: int
    last_ns: int  # For a running process, this is the present less `behind_ns`.
    # The age of its file, if the process kept running after the file was written.
    behind_ns: int | None = None

    @property
    def is_worker(self) -> bool:
        return self.role not in ("main", "rank")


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
    idle_ns: int = 0  # The part of its duration that is not in its path's total.
    is_suspended: bool = False

    @property
    def duration_ns(self) -> int:
        assert self.end_ns is not None
        return self.end_ns - self.start_ns

    @property
    def total_ns(self) -> int:
        return self.duration_ns - self.idle_ns


class Events(NamedTuple):
    open: list[Event]
    finished: list[Event]


class Snapshot:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        nodes = reader.nodes()
        self.parents = [node.parent for node in nodes]
        self.names = [UNATTRIBUTED, *(node.name for node in nodes[1:])]
        self._paths: dict[int, tuple[str, ...]] = {}
        self._results: dict[object, Any] = {}

    def remembered(self, key: object, work_out: Callable[[], _Result]) -> _Result:
        """Call `work_out` once for each key, so that several views can share its result."""
        if key not in self._results:
            self._results[key] = work_out()
        result: _Result = self._results[key]
        return result

    @cached_property
    def scopes(self) -> dict[int, Scope]:
        """The figures by node, each after its parent. ROOT has the unattributed time."""
        return {node: Scope(node, figures) for node, figures in self.reader.stats().items()}

    @cached_property
    def columns(self) -> list[Column]:
        """The columns that apply to this run. For example, one with no GPU time has none for it."""

        def kind(column: Column) -> str:
            return column.name if column.part_of else column.whole or column.name

        optional = [column for column in COLUMNS if column.shown == "if measured"]
        scopes = self.scopes.values()
        measured = {kind(c) for c in optional if any(s[c] is not None for s in scopes)}
        return [c for c in COLUMNS if c not in optional or kind(c) in measured]

    @cached_property
    def whole_ns(self) -> dict[str, int]:
        """The totals that figures are shares of, by `Column.whole`. A total is 0 if nothing was
        measured.

        CPU time is a share of the lifetimes of the processes that do the job, or of the largest
        outermost total if threads or workers make that more. GPU time is a share of all GPU time.
        """
        outermost = [scope for node, scope in self.scopes.items() if self.parents[node] == ROOT]
        wall_ns = sum(life.last_ns - life.birth_ns for life in map(self.life_of, self.principals))

        def measure(whole: Column) -> int:
            if whole.sum != "charged":
                return max([wall_ns, *(scope[whole] for scope in outermost)])
            parts = [c for c in COLUMNS if c.whole == whole.name and c.includes_children]
            return sum(scope[part] or 0 for scope in outermost for part in parts)

        return {column.name: measure(column) for column in COLUMNS if column.name == column.whole}

    def share(self, node: int, column: Column) -> float | None:
        """Return a figure as a fraction of its whole, if both were measured."""
        figure: int | None = self.scopes[node][column]
        whole = self.whole_ns.get(column.whole)
        return figure / whole if whole and figure is not None else None

    @cached_property
    def depths(self) -> list[int]:
        """Each node's depth. It is 1 for an outermost scope, and for the unattributed time."""
        depths = [1]
        for parent in self.parents[1:]:
            depths.append(1 if parent == ROOT else depths[parent] + 1)
        return depths

    @cached_property
    def processes(self) -> list[Process]:
        return self.reader.processes()

    @cached_property
    def principals(self) -> list[int]:
        """The processes that do the job: those that step, or else the ranks, or else the main ones.
        A launcher has no steps, and a server's children may have them all."""
        roles = {i: each.role for i, each in enumerate(self.processes)}
        others = [i for i, role in roles.items() if role != "loader worker"]
        return (
            [i for i in others if self.pulse_of(i).has_steps]
            or [i for i in others if roles[i] == "rank"]
            or [i for i in others if roles[i] == "main"]
            or others
        )

    @cached_property
    def open_events(self) -> list[list[Event]]:
        """Each process's open scopes, in the order of their start."""
        return self.reader.open()

    @cached_property
    def kernels(self) -> list[list[Kernel]]:
        """Each node's kernels, longest first, without those of its children."""
        return [sorted(rows, key=lambda kernel: -kernel.total_ns) for rows in self.reader.kernels()]

    def kernels_of(self, process: int) -> KernelTimes | None:
        """Return a process's kernel times if they are complete: it has stopped, and lost none."""
        times = self.reader.kernel_times(process)
        if not times.number or self.processes[process].state != State.STOPPED:
            return None
        has_lost = any("GPU" in cause for cause in self.reader.losses())
        return None if has_lost else times

    @cached_property
    def paces(self) -> RankComparison:
        return RankComparison(self.reader.paces())

    @cached_property
    def rank_processes(self) -> dict[int, int]:
        """By rank, the index of the first process that has that rank."""
        pairs = reversed(list(enumerate(self.processes)))
        return dict(sorted({p.rank: i for i, p in pairs if p.rank is not None}.items()))

    @cached_property
    def kept_events(self) -> list[list[Event]]:
        """By process, the slow scopes that `keep_slowest` kept."""
        return self.reader.kept()

    def steps_of(self, process: int) -> Steps:
        """Fetch a process's steps and samples from its file, once."""
        return self.remembered(
            ("steps", process), lambda: Steps(self.reader.steps(process), self.kernels_of(process))
        )

    def accelerators_of(self, process: int) -> Accelerators:
        return self.reader.accelerators(process)

    def numbering_of(self, process: int) -> Numbering:
        return self.reader.numbering(process)

    def life_of(self, process: int) -> Life:
        return self.reader.life(process)

    def pulse_of(self, process: int) -> Pulse:
        return self.reader.pulse(process)

    def pressure_of(self, process: int) -> Pressure:
        return self.reader.pressure(process)

    def waiting_of(self, process: int) -> Waiting:
        return self.reader.waiting(process)

    def scopes_of(self, process: int, limit: int) -> list[OwnScope]:
        """Return the scopes of a process that have the most self and backward time."""
        return self.reader.scopes(process, limit)

    def latest_stack(self, process: int) -> list[Frame]:
        """Fetch the stack in which a process has been stuck, or else that of its latest sample."""
        pulse = self.pulse_of(process)
        return Steps(self.reader.stacks(process)).stack(pulse.stuck_frame or pulse.latest_frame)

    def finished_events(self, process: int, between: tuple[int, int] | None = None) -> list[Event]:
        """Fetch a process's finished scopes, or only those that overlap the times `between`."""
        return self.reader.events(process, between).finished

    def latest_event(self, process: int) -> Event | None:
        """Fetch the scope that ended last on the main thread."""
        return next(iter(self.reader.latest(process)), None)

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
        nodes = [node for node in self._rows() if depth is None or self.depths[node] <= depth]
        if not text:
            return nodes
        chosen: set[int] = set()
        for node in nodes:
            is_below = self.depths[node] > 1 and self.parents[node] in chosen
            if is_below or any(text.casefold() in n.casefold() for n in self._names_of(node)):
                chosen.add(node)
        for node in reversed(nodes):
            if node in chosen and self.depths[node] > 1:
                chosen.add(self.parents[node])
        return [node for node in nodes if node in chosen]

    def _rows(self) -> Iterable[int]:
        """Return the nodes that `select` chooses from, each after its parent."""
        return self.scopes

    def _names_of(self, node: int) -> Iterable[str]:
        """Return the names by which `select` finds a node."""
        return [self.names[node]]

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


def read_quietly(
    directory: Path,
    rank: int | None = None,
    attempt: int | None = None,
    since_ns: int | None = None,
) -> Snapshot:
    """Read a recording without reporting its problems."""
    return Snapshot(Reader(os.fsencode(directory), lambda _: None, rank, since_ns, attempt=attempt))
