"""Reads a recording for a command."""

import os
from pathlib import Path

from recscope._common.warning import warn
from recscope._reader import Reader
from recscope._reading.formatting import escape
from recscope._reading.snapshot import Snapshot
from recscope._views.terminal import Progress


def _tell(problem: str) -> None:
    warn(f"warning: {escape(problem)}")


def read(
    directory: Path,
    rank: int | None = None,
    attempt: int | None = None,
    since_ns: int | None = None,
) -> Snapshot:
    """Read a recording with a progress bar, and warn of the files that were left out."""
    with Progress() as progress:
        reader = Reader(os.fsencode(directory), _tell, rank, since_ns, progress, attempt)
    for problem in reader.problems():
        _tell(problem)
    return Snapshot(reader)
