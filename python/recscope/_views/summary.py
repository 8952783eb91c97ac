"""The short report with which `recscope run` ends."""

import shlex
from collections import Counter
from pathlib import Path

from recscope._analysis.compiling import inside_compilation
from recscope._reading.snapshot import ROOT, Snapshot
from recscope._views import notes, terminal
from recscope._views.table import format_scopes
from recscope._views.text import count_of, escape

_SUMMARY_ROWS = 120
_UNATTRIBUTED = (
    "(unattributed) is backward time in accumulating gradients, or from outside any scope."
)


def print_summary(snapshot: Snapshot, directory: Path) -> None:
    print()
    notes.print_title(snapshot, directory)
    if not snapshot.scopes:
        print(notes.NO_SCOPES)
        return
    # Under torch.profiler, the compiler labels hundreds of its own passes.
    inside = inside_compilation(snapshot)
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
    notes.print_notes(snapshot, [_UNATTRIBUTED] if ROOT in nodes else [])
    print(f"\nFor more: recscope report {escape(shlex.quote(str(directory)))} --html report.html")
