"""`recscope report`."""

import argparse
import json
import sys
from typing import Any

from recscope._cli import arguments, documents, findings, ranks, slowest, terminal
from recscope._cli.reading import read
from recscope._cli.summary import print_summary
from recscope._snapshot import Snapshot
from recscope._table import COLUMNS, format_losses, format_scopes
from recscope._text import align, escape, format_duration, format_path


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
        print_summary(options.directory, options.summary_since)
        return 0
    snapshot = read(options.directory, options.rank)
    nodes = _choose(snapshot, options)
    notes = [] if options.rank is not None else ranks.note_missing(snapshot)
    if options.json:
        json.dump(documents.for_programs(snapshot, nodes), sys.stdout, indent=1)
        print()
    elif options.html is not None:
        from recscope._page import render

        kept = slowest.kept_steps(snapshot)
        notes += [
            *findings.of(snapshot, kept),
            *snapshot.reader.problems(),
            *format_losses(snapshot),
        ]
        title = escape(str(options.directory))
        page = render(documents.for_page(snapshot, nodes, kept, title, notes))
        with terminal.output(options.html) as file:
            file.write(page)
    else:
        findings.print_title(snapshot, options.directory)
        if nodes:
            terminal.print_table(
                format_scopes(
                    snapshot, nodes, is_flat=options.flat, width=terminal.width(), keep=options.sort
                )
            )
            _print_kernels(snapshot, nodes, options.kernels)
        else:
            print(
                f"No scope's name holds {options.filter!r}."
                if snapshot.scopes
                else findings.NO_SCOPES
            )
        findings.print_notes(snapshot, notes)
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
