"""Asks a process for close-ups of its next steps. See recording/publish/captures.h."""

import enum
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple


class Kind(enum.IntEnum):
    OPERATOR = 0
    LAYER = 1
    PHASE = 2


class CapturedStep(NamedTuple):
    """One step of a capture. Its rows refer to each other by numbers that count from 1."""

    lines: Sequence[tuple[str, int, str]]  # A file, a line and a function.
    layers: Sequence[tuple[int, int, str, str]]  # A parent, a line, a name and a class.
    # Each has a layer, a line, a name, arguments, whether it is an autograd node, and a call's mean
    # time on a device.
    operators: Sequence[tuple[int, int, str, str, int, int]]
    # Each has a Kind, a row or a phase, a thread, a start relative to the step's, and a duration.
    events: Sequence[tuple[int, int, int, int, int]]
    index: int  # type: ignore[assignment]
    start_ns: int
    is_on_device: int
    is_cut: int

    @property
    def end_ns(self) -> int:
        return self.start_ns + max((start + ns for *_, start, ns in self.events), default=0)


class Request:
    """Asks the process that records into `file` for steps, until the `with` block ends."""

    def __init__(self, file: Path, steps: int) -> None:
        self._file, self._path = file, file.with_name(f".{file.name}.capture")
        self._line = f"{steps} {os.urandom(8).hex()}\n".encode()
        self._read_bytes = len(self._line)
        self._answers = 0

    def __enter__(self) -> "Request":
        # An earlier request may be left by a command that was killed, or that this one replaces.
        self._path.unlink(missing_ok=True)
        with self._path.open("xb") as request:
            if self._file.exists() and self._file.stat().st_uid != os.geteuid():
                os.fchmod(request.fileno(), 0o666)  # The job is another user's, and must append.
            request.write(self._line)
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._is_ours():
            self._path.unlink(missing_ok=True)

    def _is_ours(self) -> bool:
        try:
            with self._path.open("rb") as request:
                return request.read(len(self._line)) == self._line
        except FileNotFoundError:
            return False

    @property
    def is_seen(self) -> bool:
        return self._answers > 0

    @property
    def num_steps(self) -> int:
        return max(self._answers - 1, 0)

    def poll(self) -> None:
        """Count the new answers. NFS shows what another host wrote only to a fresh `open`."""
        if not self._is_ours():
            raise ValueError("the request was removed, or another capture has taken its place")
        with self._path.open("rb") as request:
            request.seek(self._read_bytes)
            for line in request:
                self._read_bytes += len(line)
                self._answers += line.endswith(b"\n")

    def steps(self) -> Iterator[CapturedStep]:
        """Yield the steps that the last poll has seen."""
        with self._path.open(encoding="utf-8", errors="replace", newline="\n") as request:
            request.readline(), request.readline()  # The request, and its acknowledgement.
            for _ in range(self.num_steps):
                yield CapturedStep._make(json.loads(request.readline()))
