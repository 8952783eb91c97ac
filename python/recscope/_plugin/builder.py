"""Asks the cache's process for a plugin, and shows how its build is going."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Literal

from recscope._plugin.libtorch import LibTorch, Unavailable
from recscope._warning import warn

# What to do if the cache has none: nothing, build unless that has failed before, or build. The
# last builds whatever the cache has.
Effort = Literal["none", "once", "again", "force"]

# It finds libraries where this process does, but not in the working directory or the script's.
_PROGRAM = """
import sys
sys.path[:] = sys.argv[3:]
from recscope._plugin.cache import main
main(*sys.argv[1:3])
"""


class _Progress:
    """A terminal gets one line that changes, and a log a line for each quarter."""

    def __init__(self, version: str) -> None:
        self._version = version
        self._start = time.monotonic()
        self._quarters = 0

    def show(self, event: str, details: list[Any]) -> None:
        if event == "waiting":
            warn(f"waiting for the process that is building the plugin for torch {self._version}")
        elif event == "building":
            self._start = time.monotonic()
            warn(f"building the plugin for torch {self._version}, once, into {details[0]}")
        elif event == "compiled":
            self._count(*details)
        elif event == "built":
            parts = ", ".join(details[0])
            without = f", without {parts}, whose headers were not found" if parts else ""
            warn(f"built the plugin in {time.monotonic() - self._start:.0f} s{without}")

    def _count(self, done: int, files: int) -> None:
        text = f"compiled {done} of {files} files"
        with contextlib.suppress(AttributeError, OSError, ValueError):  # It may be closed, or None.
            if sys.stderr.isatty():
                print(f"recscope: {text}", end="\r", file=sys.stderr, flush=True)
            elif self._quarters < 4 * done // files < 4:
                self._quarters = 4 * done // files
                warn(text)


def provide(torch: LibTorch, effort: Effort) -> Path:
    """Return the cache's plugin for `torch`, or raise Unavailable with the reason."""
    path = [str(Path(__file__).absolute().parents[2]), *filter(None, sys.path[1:])]
    command = [
        sys.executable or "python3",
        "-c",
        _PROGRAM,
        str(torch.root),
        effort,
        *map(str, path),
    ]
    progress, last_line = _Progress(torch.version), "it printed nothing"
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE, **pipes) as process:
            for line in process.stdout or ():
                if not line.startswith(b'["'):
                    last_line = line.decode(errors="replace").strip() or last_line
                    continue
                event, *details = json.loads(line)
                if event == "ready":
                    return Path(details[0])
                if event == "unavailable":
                    raise Unavailable(details[0])
                progress.show(event, details)
    except OSError as error:
        last_line = str(error)
    raise Unavailable(f"the process that builds one ended early: {last_line}")
