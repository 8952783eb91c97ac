"""The live page and the metrics of a recording. Requests that come close together share one reading
of it."""

import hashlib
import threading
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from recscope._common.launchers import RUNS
from recscope._reading.formatting import escape
from recscope._reading.latest import latest_run
from recscope._reading.snapshot import Snapshot
from recscope._views import ranks
from recscope._views.metrics import Exporter
from recscope._views.page import render
from recscope._views.report import format_page

# How long a reading is reused after it has finished. A request that waited for it always gets it.
_FRESH_S = 1.0


class _Reading:
    """A snapshot, or the reason why there is none, with its page and metrics, each made once."""

    def __init__(self, directory: Path, found: Snapshot | str, exporter: Exporter) -> None:
        self.snapshot = None if isinstance(found, str) else found
        self.ended = time.monotonic()
        self._title, self._found, self._exporter = str(directory), found, exporter

    @cached_property
    def version(self) -> str:
        """A hash that changes with every reading of a running job, and stays once the job has
        ended."""
        state = self.snapshot.processes if self.snapshot else self._found
        return hashlib.sha256(ascii((self._title, state)).encode()).hexdigest()[:16]

    @cached_property
    def page(self) -> bytes:
        if isinstance(found := self._found, str):
            note = f"There is no recording to show yet: {escape(found)}."
            data = {"title": escape(self._title), "facts": [], "notes": [note]}
            return render(data, {"version": self.version, "is_running": False}).encode()
        remarks = ranks.note_missing(found)
        return format_page(found, found.select(), self._title, remarks, self.version).encode()

    @cached_property
    def metrics(self) -> bytes:
        return self._exporter.format(self.snapshot)


class Live:
    """The views of one directory, for any thread. It reads on demand, and one lock serializes all
    its work."""

    def __init__(self, directory: Path | None, read: Callable[[Path], Snapshot]) -> None:
        """With no `directory`, it follows the latest run, and moves on once its own has ended."""
        self._follows = directory is None
        self._directory = directory
        self._read = read
        self._exporter = Exporter()
        self._lock = threading.Lock()
        self._reading: _Reading | None = None

    def version(self) -> str:
        asked = time.monotonic()
        with self._lock:
            return self._as_of(asked).version

    def page(self) -> tuple[str, bytes]:
        """Return the page's version and the page."""
        asked = time.monotonic()
        with self._lock:
            reading = self._as_of(asked)
            return reading.version, reading.page

    def metrics(self) -> bytes:
        asked = time.monotonic()
        with self._lock:
            return self._as_of(asked).metrics

    def close(self) -> None:
        """Wait for the current request and block later ones, so that Python does not exit during
        one."""
        self._lock.acquire()

    def _as_of(self, asked: float) -> _Reading:
        if self._reading is None or self._reading.ended + _FRESH_S < asked:
            # Free the old reading first, since one of a large job takes hundreds of megabytes.
            self._reading = None
            found = self._find()
            self._reading = _Reading(self._directory or RUNS, found, self._exporter)
        return self._reading

    def _find(self) -> Snapshot | str:
        found = self._try()
        if self._follows and (isinstance(found, str) or not found.is_running):
            latest = latest_run()
            if latest not in (None, self._directory):
                self._directory = latest
                return self._try()
        return found

    def _try(self) -> Snapshot | str:
        if self._directory is None:
            return f"there is no run in {RUNS}/"
        try:
            return self._read(self._directory)
        except OSError as error:
            return f"{error.filename or self._directory}: {error.strerror or error}"
        except ValueError as error:
            return str(error)
