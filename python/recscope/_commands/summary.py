"""The process that prints the summary of `recscope run`, once the job has ended."""

import argparse
import time
from pathlib import Path

from recscope._commands import execute
from recscope._commands.reading import read
from recscope._reading.snapshot import Snapshot, State, read_quietly
from recscope._reading.words import escape
from recscope._views.summary import print_summary

_WAIT_FOR_RANKS_S = 2


def main(directory: str, since_ns: str, has_torch: str) -> int:
    """`has_torch` is empty if the main process did not import torch."""
    options = argparse.Namespace(
        command="run", run=_run, directory=Path(directory), since=int(since_ns), torch=has_torch
    )
    return execute(options)


def _has_running_ranks(snapshot: Snapshot) -> bool:
    return any(p.state == State.RUNNING and not p.is_worker for p in snapshot.processes)


def _run(options: argparse.Namespace) -> int:
    try:
        snapshot = read(options.directory, since_ns=options.since)
    except (ValueError, FileNotFoundError) as error:
        if not options.torch:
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
    print_summary(snapshot, options.directory)
    return 0
