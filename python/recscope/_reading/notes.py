"""The facts that a process has noted as JSON. One that it has not noted is empty or None."""

import contextlib
import enum
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from recscope._reading.frames import Frame

_Row = TypeVar("_Row")


class Settings(NamedTuple):
    switches: Sequence[str] = ()  # The debugging switches that are on.
    threads: int = 0  # How many threads an operator may use.
    local_ranks: int = 1
    reduced_bytes: int = 0  # The size of the gradients that DDP reduces.
    parameters: int = 0  # How many parameters the largest model has.


class LoaderSettings(NamedTuple):
    line: Frame | None  # The user's line that starts to iterate over the loader.
    starts: int  # How often it was started. With persistent workers, only the first counts.
    workers: int
    is_persistent: bool
    batch_size: int
    batches: int | None
    is_indexed: bool
    collate: str  # The function's name.
    is_pinned: bool = False


class Hooks(NamedTuple):
    # How many hooks the models had, each time that the number of their calls had doubled.
    counts: Sequence[int] = ()
    line: Frame | None = None  # Where the latest hook of the most numerous kind is defined.


class Graphs(NamedTuple):
    """How many live autograd nodes led to one parameter. Each burst has a count for each of several
    consecutive steps."""

    bursts: Sequence[Sequence[int]] = ()


class Death(NamedTuple):
    """The exception that has ended a thread, a task or a process."""

    name: str  # The thread's name.
    error: str
    line: Frame | None


class KilledChild(NamedTuple):
    pid: int
    status: int  # The wait status, which is the number of the signal that killed it.


class Pages(NamedTuple):
    """A worker's memory."""

    own_bytes: int = 0  # The memory that it shares with no other process.
    copied_bytes: int = 0  # The part of `own_bytes` that it shared until it wrote to it.


class DeviceUse(NamedTuple):
    """For each of several devices: its name, the time that NVML's readings cover, and how much of
    that time the device was busy."""

    devices: Sequence[tuple[str, int, int]] = ()


class Environment(NamedTuple):
    """See _capture/environment.py."""

    facts: Mapping[str, str] = MappingProxyType({})


class Waker(enum.IntEnum):
    """What can wake a blocked thread, as in observers/stuck/tasks.h."""

    ANYTHING = 0
    TIMER = 1
    LOCK = 2
    TIMED_LOCK = 3
    PIPE = 4
    CHILD = 5
    POLL = 6


class StuckThread(NamedTuple):
    tid: int
    frame: int
    waker: int
    awaited: int  # A pid or a tid, or 0.


class Stuck(NamedTuple):
    """The thread that runs the steps has been on one line for `ns`, and still is."""

    ns: int
    threads: Sequence[StuckThread]  # The Python threads, with the stuck one first.
    free: int  # How many other threads, including those of descendants, may wake by themselves.
    ended: Sequence[tuple[int, int]]  # Children that nobody has waited for, with their status.
    native: Sequence[str]  # The stuck thread's native functions, the innermost first.


class Notes:
    def __init__(self, rows: Iterable[tuple[str, str]]) -> None:
        self._texts = dict(rows)
        self.cores = self._number("cores")
        self.peak_rss_bytes = self._number("peak")  # It includes peaks between two heartbeats.
        self.settings = self._read("settings", Settings) or Settings()
        self.hooks = self._read("hooks", Hooks) or Hooks()
        self.graphs = self._read("graphs", Graphs) or Graphs()
        self.dead_thread = self._read("dead thread", Death)
        self.failed_task = self._read("failed task", Death)
        self.death = self._read("death", Death)
        self.killed_child = self._read("killed child", KilledChild)
        self.is_attached = "attached" in self._texts
        self.pages = self._read("pages", Pages) or Pages()
        self.device_use = self._read("device_use", DeviceUse) or DeviceUse()
        self.environment = (self._read("environment", Environment) or Environment()).facts
        self.stuck = self._read("stuck", Stuck)
        keys = (key for key in self._texts if key.startswith("loader:"))
        self.loaders = list(filter(None, (self._read(key, LoaderSettings) for key in keys)))

    def _number(self, key: str) -> int:
        text = self._texts.get(key, "")
        return int(text) if text.isdecimal() else 0

    def _read(self, key: str, make: Callable[..., _Row]) -> _Row | None:
        """Return None if the note is missing or malformed. Fields that a later release adds are
        ignored."""
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
            fields: dict[str, Any] = json.loads(self._texts[key])
            if line := fields.get("line"):
                file, number, function = line
                fields["line"] = Frame(0, file, number, function, is_library=False)
            if "stuck" in key:
                fields["threads"] = list(map(StuckThread._make, fields["threads"]))
            return make(**{name: fields[name] for name in make.__annotations__ if name in fields})
        return None
