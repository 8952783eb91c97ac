"""Finds the run that a command reads when it is given none."""

import contextlib
from pathlib import Path

from recscope._common.launchers import RUNS


def latest_run() -> Path | None:
    """Return the directory in RUNS whose recording was written to last.

    Only the recording's own files count, so saving a page into an old run does not make it new.
    """
    written = []
    for file in RUNS.glob("*/[!.]*.recscope"):
        with contextlib.suppress(OSError):  # A job may be clearing its directory.
            if file.is_file():
                written.append((file.stat().st_mtime_ns, file.parent))
    return max(written)[1] if written else None
