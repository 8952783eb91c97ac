"""Reads a recording for a command."""

import os
import sys
from pathlib import Path

from recscope._cli.terminal import Progress
from recscope._reader import Reader
from recscope._snapshot import Snapshot
from recscope._text import escape


def read(directory: Path, rank: int | None = None, since_ns: int = -(2**63)) -> Snapshot:
    """Read all but the finished events, and warn of the files that were left out."""
    with Progress() as progress:
        reader = Reader(os.fsencode(directory), False, rank, since_ns, progress)
    for problem in reader.problems():
        print(f"recscope: warning: {escape(problem)}", file=sys.stderr)
    return Snapshot(reader)
