"""The process that prints the summary of `recscope run`, once the job has ended."""

import argparse
import contextlib
import os
import time
from pathlib import Path

from recscope._commands import execute
from recscope._commands.reading import read
from recscope._common.timeouts import call_within
from recscope._reading.formatting import escape, format_duration
from recscope._reading.snapshot import Snapshot, State, read_quietly
from recscope._views.summary import print_summary

_WAIT_FOR_RANKS_S = 2
_WAIT_FOR_DIRECTORY_S = 2
# Python takes up to a second or so to shut down, and this process to start.
_LEAST_MISSING_NS = 2_000_000_000


def main(directory: str, since_ns: str, has_torch: str) -> int:
    """`has_torch` is empty if the main process did not import torch."""
    options = argparse.Namespace(
        command="run", run=_run, directory=Path(directory), since=int(since_ns), torch=has_torch
    )
    return execute(options)


def _has_running_ranks(snapshot: Snapshot) -> bool:
    return any(p.state == State.RUNNING and not p.is_worker for p in snapshot.processes)


def _touch(directory: Path) -> bool:
    """Open one file of the directory, which blocks if its file system hangs."""
    with contextlib.suppress(OSError):
        for name in os.listdir(directory)[:1]:
            os.close(os.open(directory / name, os.O_RDONLY | os.O_NONBLOCK))
    return True


def _note_other_programs(snapshot: Snapshot, since_ns: int, ended_ns: int) -> list[str]:
    """Return a sentence if much of the command's time was in no recorded process, as when a script
    runs programs that do not use torch."""
    missing_ns, until_ns = 0, since_ns
    for first_ns, last_ns in sorted((p.first_ns, p.last_ns) for p in snapshot.processes):
        missing_ns += max(first_ns - until_ns, 0)
        until_ns = max(until_ns, last_ns)
    missing_ns += max(ended_ns - until_ns, 0)
    if missing_ns < max(_LEAST_MISSING_NS, (ended_ns - since_ns) / 10):
        return []
    whole, missing = format_duration(ended_ns - since_ns), format_duration(missing_ns)
    return [f"The command took {whole}. For {missing} of that, it ran no program that uses torch."]


def _run(options: argparse.Namespace) -> int:
    ended_ns = time.time_ns()
    # The job waits for this process, so a directory that hangs must not hold it up.
    if not call_within(_WAIT_FOR_DIRECTORY_S, lambda: _touch(options.directory)):
        print(f"recscope run: no summary, since {escape(str(options.directory))} does not answer")
        return 0
    try:
        snapshot = read(options.directory, since_ns=options.since)
    except (ValueError, FileNotFoundError) as error:
        if any(options.directory.glob("*-unrecorded")):
            print("recscope run: nothing was recorded: no process with torch could load recscope")
        elif not options.torch:
            print("recscope run: nothing was recorded, since the program did not import torch")
        elif isinstance(error, ValueError):
            print(f"recscope run: {escape(str(error))}")
        else:
            print(f"recscope run: the program has removed {escape(str(options.directory))}")
        return 0
    deadline = time.monotonic() + _WAIT_FOR_RANKS_S
    while time.monotonic() < deadline and _has_running_ranks(snapshot):
        time.sleep(0.2)
        snapshot = read_quietly(options.directory, since_ns=options.since)
    print_summary(
        snapshot, options.directory, _note_other_programs(snapshot, options.since, ended_ns)
    )
    return 0
