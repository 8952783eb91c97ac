"""`recscope report`."""

import argparse
import json
import shlex
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from recscope._cli import arguments, documents, ranks, slowest, terminal
from recscope._cli.reading import read
from recscope._snapshot import ROOT, Snapshot, State
from recscope._table import COLUMNS, format_losses, format_scopes
from recscope._text import align, count_of, escape, format_duration, format_path

_COMPILING = "(compiling)"  # The scope that `run --modules` puts around torch.compile's work.
_SUMMARY_ROWS = 120
_WAIT_FOR_RANKS_S = 2
_NO_SCOPES = "No scope was recorded. Add labels, or give `recscope run` --modules."
_UNATTRIBUTED = (
    "(unattributed) is backward time in accumulating gradients, or from outside any scope."
)


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "report",
        help="show where the time went",
        description="Show the tree of scopes, with the forward and backward time of each.",
    )
    arguments.add_recording(parser)
    arguments.add_selection(parser)
    parser.add_argument(
        "--sort",
        choices=[*COLUMNS, "name"],
        metavar="COLUMN",
        help=f"one of {', '.join(COLUMNS)} or name; default: in the order of first call",
    )
    parser.add_argument("--flat", action="store_true", help="list whole paths, to sort across them")
    parser.add_argument(
        "--kernels",
        metavar="N",
        type=arguments.positive,
        default=3,
        help="with GPU time, list each scope's N longest kernels (default: 3)",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument(
        "--html", metavar="FILE", type=arguments.path, help="write a page that works offline"
    )
    form.add_argument("--summary-since", type=int, help=argparse.SUPPRESS)  # For `run`.
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    if options.summary_since is not None:
        _print_summary(options.directory, options.summary_since)
        return 0
    snapshot = read(options.directory, options.rank)
    nodes = _choose(snapshot, options)
    notes = [] if options.rank is not None else ranks.note_missing(snapshot)
    if options.json:
        json.dump(documents.for_programs(snapshot, nodes), sys.stdout, indent=1)
        print()
    elif options.html is not None:
        from recscope._page import render

        notes += [*_findings(snapshot), *snapshot.reader.problems(), *format_losses(snapshot)]
        page = render(documents.for_page(snapshot, nodes, escape(str(options.directory)), notes))
        with terminal.output(options.html) as file:
            file.write(page)
    else:
        _print_title(snapshot, options.directory)
        if nodes:
            terminal.print_table(
                format_scopes(
                    snapshot, nodes, is_flat=options.flat, width=terminal.width(), keep=options.sort
                )
            )
            _print_kernels(snapshot, nodes, options.kernels)
        else:
            print(f"No scope's name holds {options.filter!r}." if snapshot.scopes else _NO_SCOPES)
        _print_notes(snapshot, notes)
    return 0


def _choose(snapshot: Snapshot, options: argparse.Namespace) -> list[int]:
    nodes = snapshot.select(options.depth, options.filter)
    if options.sort is None:
        return nodes

    def key(node: int) -> Any:
        if options.sort == "name":
            return snapshot.names[node]
        return -(getattr(snapshot.scopes[node], COLUMNS[options.sort]) or 0)

    if options.flat and options.html is None:
        return sorted(nodes, key=key)
    return snapshot.sort_siblings(nodes, key)


def _findings(snapshot: Snapshot) -> list[str]:
    sentences = ranks.note_straggler(snapshot)
    for step in slowest.kept_steps(snapshot, limit=1):
        culprit = step.culprit
        sentences.append(
            f"The slowest {escape(step.event.name)} took {format_duration(step.event.duration_ns)} "
            f"on {documents.place_of(step.event)}, and a typical one "
            f"{format_duration(step.parts[0].typical_ns)}."
        )
        if 2 * step.collective_ns > step.event.duration_ns:
            waited = format_duration(step.collective_ns)
            sentences[-1] += f" It spent {waited} in a collective, where ranks wait for each other."
        elif culprit.own_excess_ns > 0:
            sentences[-1] += (
                f" The largest excess, {format_duration(culprit.own_excess_ns)}, is in "
                f"{format_path(snapshot.path(culprit.node))}."
            )
    if any(p.keeps_slowest for p in snapshot.processes) and not any(snapshot.reader.kept()):
        sentences.append("No step was kept: no scope with the name of --keep-slowest has ended.")
    return [*sentences, *_note_compilation(snapshot)]


def _is_in_compilation(snapshot: Snapshot, node: int) -> bool:
    return _COMPILING in snapshot.path(node)[:-1]


def _note_compilation(snapshot: Snapshot) -> list[str]:
    total_ns = sum(
        scope.total_ns
        for node, scope in snapshot.scopes.items()
        if snapshot.names[node] == _COMPILING and not _is_in_compilation(snapshot, node)
    )
    if not total_ns:
        return []
    return [
        f"Compiling took {format_duration(total_ns)}, which is part of the total or backward time "
        "of the scopes that waited for it.",
        "Scopes inside a compiled graph have no backward time of their own, and a fused kernel "
        "counts toward the last scope that has work in it.",
    ]


def _print_title(snapshot: Snapshot, directory: Path) -> None:
    terminal.print_sentences([f"{escape(str(directory))}: {', '.join(ranks.facts(snapshot))}", ""])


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


def _print_notes(snapshot: Snapshot, notes: list[str]) -> None:
    if unfinished := sum(map(len, snapshot.open_events)):
        notes = [*notes, f"Not counted: {count_of(unfinished, 'open scope')}. See recscope stacks."]
    for paragraph in ([*_findings(snapshot), *notes], format_losses(snapshot)):
        if paragraph:
            terminal.print_sentences(["", *paragraph])


def _print_summary(directory: Path, since_ns: int) -> None:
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
    _print_title(snapshot, directory)
    if not snapshot.scopes:
        print(_NO_SCOPES)
        return
    # As many levels as make a table that can be read.
    # Under torch.profiler, the compiler labels hundreds of its own passes.
    nodes = [node for node in snapshot.scopes if not _is_in_compilation(snapshot, node)]
    at_depth = Counter(snapshot.depths[node] for node in nodes)
    depth, rows = 1, at_depth[1]
    while at_depth[depth + 1] and (rows := rows + at_depth[depth + 1]) <= _SUMMARY_ROWS:
        depth += 1
    nodes = [node for node in nodes if snapshot.depths[node] <= depth][:_SUMMARY_ROWS]
    terminal.print_table(format_scopes(snapshot, nodes, width=terminal.width()))
    if hidden := len(snapshot.scopes) - len(nodes):
        print(f"and {count_of(hidden, 'more scope')}")
    _print_notes(snapshot, [_UNATTRIBUTED] if ROOT in nodes else [])
    print(f"\nFor more: recscope report {escape(shlex.quote(str(directory)))} --html report.html")
