"""The short report with which `recscope run` ends."""

import shlex
import time
from collections import Counter
from pathlib import Path

from recscope._cli import findings, terminal
from recscope._cli.reading import read
from recscope._snapshot import ROOT, State
from recscope._table import format_scopes
from recscope._text import count_of, escape

_SUMMARY_ROWS = 120
_WAIT_FOR_RANKS_S = 2
_UNATTRIBUTED = (
    "(unattributed) is backward time in accumulating gradients, or from outside any scope."
)


def print_summary(directory: Path, since_ns: int) -> None:
    try:
        snapshot = read(directory, since_ns=since_ns)
        deadline = time.monotonic() + _WAIT_FOR_RANKS_S
        while time.monotonic() < deadline and any(
            p.state == State.RUNNING and not p.is_worker for p in snapshot.processes
        ):
            time.sleep(0.2)
            snapshot = read(directory, since_ns=since_ns)
    except ValueError:
        print("recscope run: nothing was recorded, since the program did not import torch")
        return
    print()
    findings.print_title(snapshot, directory)
    if not snapshot.scopes:
        print(findings.NO_SCOPES)
        return
    # Under torch.profiler, the compiler labels hundreds of its own passes.
    inside = findings.inside_compilation(snapshot)
    nodes = [node for node in snapshot.scopes if node not in inside]
    # As many levels as make a table that can be read.
    at_depth = Counter(snapshot.depths[node] for node in nodes)
    depth, rows = 1, at_depth[1]
    while at_depth[depth + 1] and (rows := rows + at_depth[depth + 1]) <= _SUMMARY_ROWS:
        depth += 1
    nodes = [node for node in nodes if snapshot.depths[node] <= depth][:_SUMMARY_ROWS]
    terminal.print_table(format_scopes(snapshot, nodes, width=terminal.width()))
    if hidden := len(snapshot.scopes) - len(nodes):
        print(f"and {count_of(hidden, 'more scope')}")
    findings.print_notes(snapshot, [_UNATTRIBUTED] if ROOT in nodes else [])
    print(f"\nFor more: recscope report {escape(shlex.quote(str(directory)))} --html report.html")
