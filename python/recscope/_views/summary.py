"""The short report with which `recscope run` ends."""

import shlex
from pathlib import Path

from recscope._analysis.compile_scopes import inside_compilation
from recscope._analysis.diagnosis import diagnose
from recscope._reading.formatting import count_of, escape
from recscope._reading.selection import Selection, largest
from recscope._reading.snapshot import ROOT, Snapshot, read_quietly
from recscope._views import notes, terminal
from recscope._views.findings import describe_steps, format_findings, format_time
from recscope._views.table import format_scopes

# These limits make the summary fit one screen.
_MOST_FINDINGS = 3
_MOST_ROWS = 10
_UNATTRIBUTED = (
    "(unattributed) is backward time in accumulating gradients, or from outside any scope."
)


def fold_layers(snapshot: Snapshot) -> tuple[Snapshot, list[int], list[int]]:
    """Return a snapshot with repeated layers folded, its rows, and those fit for a summary."""
    shown, every = Selection(group="layer").apply(snapshot)
    # Under torch.profiler, the compiler labels hundreds of its own passes.
    inside = inside_compilation(shown)
    return shown, every, [node for node in every if node not in inside]


def print_summary(snapshot: Snapshot, directory: Path, remarks: list[str]) -> None:
    print()
    notes.print_lead(snapshot, directory, _MOST_FINDINGS)
    nodes = []
    if snapshot.scopes:
        shown, every, candidates = fold_layers(snapshot)
        nodes = largest(shown, candidates, _MOST_ROWS)
        terminal.print_table(format_scopes(shown, nodes, width=terminal.width()))
        if hidden := len(every) - len(nodes):
            print(f"and {count_of(hidden, 'more scope')}")
    else:
        print(notes.NO_SCOPES)
    has_time = ROOT in nodes and snapshot.scopes[ROOT].figures()["backward_ns"]
    notes.print_notes(snapshot, [*remarks, _UNATTRIBUTED] if has_time else remarks)
    print(f"\n{_for_more(directory)}")


def format_brief(directory: Path) -> str:
    """Return the summary without its table, for a trainer that prints much of its own."""
    diagnosis = diagnose(read_quietly(directory))
    lines = [describe_steps(diagnosis), *format_findings(diagnosis, _MOST_FINDINGS)]
    lines += format_time(diagnosis.leader)
    return "\n".join(filter(None, [*lines, _for_more(directory)]))


def _for_more(directory: Path) -> str:
    return f"For more: recscope report {escape(shlex.quote(str(directory)))} --html report.html"
