"""What `recscope report` prints or writes."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from recscope._analysis import slow_scopes
from recscope._analysis.diagnosis import diagnose
from recscope._analysis.lines import lines_of
from recscope._reading.formatting import count_of, escape, format_duration, format_path
from recscope._reading.snapshot import Snapshot
from recscope._views import documents, notes, terminal
from recscope._views.table import format_losses, format_scopes
from recscope._views.text import align, format_share

_LEAST_LINES = 10


class Layout(NamedTuple):
    is_flat: bool
    sort: str | None
    filter: str | None
    kernels: int


def print_json(snapshot: Snapshot, nodes: list[int]) -> None:
    json.dump(documents.for_programs(snapshot, nodes), sys.stdout, indent=1)
    print()


def format_page(
    snapshot: Snapshot, nodes: list[int], title: str, remarks: list[str], version: str | None = None
) -> str:
    """A page with a `version` is live: it reloads when its server has another."""
    # Imported late, since its own imports would slow the start of every report.
    from recscope._views.page import render

    kept = slow_scopes.kept_calls(snapshot)
    problems = [*snapshot.reader.problems(), *format_losses(snapshot)]
    sentences = [*remarks, *notes.notes_on(snapshot, kept), *problems]
    live = None if version is None else {"version": version, "is_running": snapshot.is_running}
    return render(documents.for_page(snapshot, nodes, kept, escape(title), sentences), live)


def print_text(
    snapshot: Snapshot, nodes: list[int], directory: Path, remarks: list[str], layout: Layout
) -> None:
    notes.print_lead(snapshot, directory)
    if nodes:
        width = terminal.width()
        terminal.print_table(
            format_scopes(snapshot, nodes, is_flat=layout.is_flat, width=width, keep=layout.sort)
        )
        _print_kernels(snapshot, nodes, layout.kernels)
    else:
        print(f"No scope's name holds {layout.filter!r}." if snapshot.scopes else notes.NO_SCOPES)
    notes.print_notes(snapshot, remarks)


def print_lines(snapshot: Snapshot, directory: Path) -> None:
    notes.print_lead(snapshot, directory)
    facts = diagnose(snapshot).leader
    lines = lines_of(facts)
    rows = [["line", "function", "phase", "time", "%"]]
    for location, function, phase, ns in lines:
        if len(rows) <= _LEAST_LINES or 1000 * ns >= facts.life_ns:
            share = format_share(ns / facts.life_ns)
            rows.append([escape(location), escape(function), phase, format_duration(ns), share])
    if not lines:
        print("No line was sampled.")
        return
    terminal.print_table(align(rows, terminal.width(), ["function"]))
    if hidden := len(lines) - (len(rows) - 1):
        print(f"and {count_of(hidden, 'more line')}, each under 0.1%")


def _print_kernels(snapshot: Snapshot, nodes: list[int], limit: int) -> None:
    rows = [["top kernels", "count", "gpu", "pass"]]
    for node in nodes:
        if kernels := snapshot.kernels[node][:limit]:
            rows.append([format_path(snapshot.path(node)), "", "", ""])
        rows += [
            [
                f"  {escape(kernel.name)}",
                f"{kernel.count:,}",
                format_duration(kernel.total_ns),
                "backward" if kernel.is_backward else "forward",
            ]
            for kernel in kernels
        ]
    if len(rows) > 1:
        print()
        terminal.print_table(align(rows, terminal.width()))
