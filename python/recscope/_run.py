"""A recording, read back."""

import itertools
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from recscope._output import writing_text
from recscope._reader import Reader
from recscope._snapshot import Snapshot
from recscope._table import format_losses, format_scopes

StrPath = str | os.PathLike[str]


class _Figures(NamedTuple):
    path: tuple[str, ...]
    count: int  # type: ignore[assignment]
    total_ns: int
    self_ns: int
    min_ns: int | None
    max_ns: int | None
    p50_ns: int | None
    p90_ns: int | None
    p99_ns: int | None
    backward_ns: int | None
    gpu_ns: int | None = None


class PathStats(_Figures):
    """One path over the whole run. A figure that was not measured is None."""

    # Not a field of the tuple, whose length programs may rely on.
    gpu_backward_ns: int | None = None


class RecordedEvent(NamedTuple):
    """One scope. Times are nanoseconds since 1970, and `end_ns` is None while it is open."""

    name: str
    path: tuple[str, ...]
    args: str | None
    start_ns: int
    end_ns: int | None
    pid: int
    tid: int
    rank: int | None


class Run:
    """What `load` returns: every process of a recording, as it was at that moment."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._snapshot = Snapshot(reader)

    def stats(self) -> list[PathStats]:
        """Return a row for each path, each after its parent."""
        rows = []
        for node, *figures, gpu_backward_ns in self._reader.stats():
            rows.append(PathStats(self._snapshot.path(node), *figures))
            if gpu_backward_ns is not None:
                rows[-1].gpu_backward_ns = gpu_backward_ns
        return rows

    def events(self) -> list[RecordedEvent]:
        """Return the recent, the kept and the open scopes, in the order of their start."""
        return self._events([*self._reader.open(), *self._reader.finished()])

    def open_scopes(self) -> list[RecordedEvent]:
        """Return the scopes that had not ended."""
        return self._events(self._reader.open())

    def slowest(self) -> list[list[RecordedEvent]]:
        """Return what `keep_slowest` kept, slowest first: each scope, then what ran meanwhile."""
        kept = [
            self._events([rows[:1]]) + self._events([rows[1:]])
            for rows in itertools.chain.from_iterable(self._reader.kept())
        ]
        return sorted(kept, key=lambda events: events[0].start_ns - (events[0].end_ns or 0))

    def losses(self) -> dict[str, int]:
        """Return how much was dropped, cut or overwritten, for each cause that occurred."""
        return dict(self._reader.losses())

    def table(self) -> str:
        """Return the statistics and the losses as text."""
        lines = format_scopes(self._snapshot, self._snapshot.scopes)
        losses = format_losses(self._snapshot)
        return "\n".join([*lines, "", *losses] if losses else lines)

    def export_chrome_trace(self, path: StrPath) -> None:
        """Write the events for Perfetto, gzipped if `path` ends in .gz."""
        with writing_text(Path(path).expanduser()) as file:
            self._reader.write_trace(file.write)

    def _events(self, lists: Iterable[Iterable[tuple[Any, ...]]]) -> list[RecordedEvent]:
        events = (
            RecordedEvent(name, self._snapshot.path(node), *rest)
            for name, node, *rest, _task in itertools.chain.from_iterable(lists)
        )
        return sorted(events, key=lambda event: (event.start_ns, len(event.path)))


def load(directory: StrPath) -> Run:
    """Read a recording, be it live, finished or left by a crash.

    It warns of each file that it cannot read, and of a directory that mixes separate runs.
    It raises OSError if there is no such directory, and ValueError if nothing in it can be read.
    """
    reader = Reader(os.fsencode(Path(directory).expanduser()))
    for problem in reader.problems():
        warnings.warn(f"recscope: {problem}", stacklevel=2)
    return Run(reader)
