"""Asks the cache's process for a plugin, and reports that process's progress."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Literal

from recscope._common.warning import warn
from recscope._plugin.libtorch import LibTorch, Unavailable

# What to do if the cache has no plugin. "none" does nothing, "once" builds unless that has failed
# before, and "again" builds even then. "force" builds even if the cache has a plugin.
Effort = Literal["none", "once", "again", "force"]

# The cache's process finds libraries where this one does, but not in the working directory or the
# script's.
_PROGRAM = """
import sys
sys.path[:] = sys.argv[3:]
from recscope._plugin.cache import main
main(*sys.argv[1:3])
"""


def _describe(event: str, detail: Any, version: str, seconds: float) -> str:
    if event == "waiting":
        return f"waiting for the process that is building the plugin for torch {version}"
    if event == "damaged":
        return f"{detail} is damaged"
    if event == "building":
        return f"building the plugin for torch {version}, once, into {detail} (about a minute)"
    without = f", without {', '.join(detail)}, whose headers were not found" if detail else ""
    return f"built the plugin in {seconds:.0f} s{without}"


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
    since, last_line = time.monotonic(), "it printed nothing"
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE, **pipes) as process:
            for line in process.stdout or ():
                if not line.startswith(b'["'):
                    last_line = line.decode(errors="replace").strip() or last_line
                    continue
                event, detail = json.loads(line)
                if event == "ready":
                    return Path(detail)
                if event == "unavailable":
                    raise Unavailable(detail)
                warn(_describe(event, detail, torch.version, time.monotonic() - since))
                since = time.monotonic()
    except OSError as error:
        last_line = str(error)
    raise Unavailable(f"the process that builds one ended early: {last_line}")
