"""`recscope report`."""

import argparse
from typing import Any

from recscope._commands import arguments
from recscope._commands.reading import read
from recscope._output import file_path
from recscope._reading.columns import TABLE_COLUMNS
from recscope._reading.snapshot import Snapshot
from recscope._views import ranks, report, terminal

_SORTED_BY = {column.heading: column for column in TABLE_COLUMNS}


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
        choices=[*_SORTED_BY, "name"],
        metavar="COLUMN",
        help=f"one of {', '.join(_SORTED_BY)} or name; default: in the order of first call",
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
        "--html", metavar="FILE", type=arguments.name, help="write a page that works offline"
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    snapshot = read(options.directory, options.rank)
    nodes = _choose(snapshot, options)
    notes = [] if options.rank is not None else ranks.note_missing(snapshot)
    if options.json:
        report.print_json(snapshot, nodes)
    elif options.html is not None:
        with terminal.output(file_path(options.html)) as file:
            file.write(report.format_page(snapshot, nodes, str(options.directory), notes))
    else:
        layout = report.Layout(options.flat, options.sort, options.filter, options.kernels)
        report.print_text(snapshot, nodes, options.directory, notes, layout)
    return 0


def _choose(snapshot: Snapshot, options: argparse.Namespace) -> list[int]:
    nodes = snapshot.select(options.depth, options.filter)
    if options.sort is None:
        return nodes

    def key(node: int) -> Any:
        if options.sort == "name":
            return snapshot.names[node]
        column = _SORTED_BY[options.sort]
        figure = snapshot.scopes[node][column]
        return (figure is None, figure or "") if column.unit == "text" else -(figure or 0)

    if options.flat and options.html is None:
        return sorted(nodes, key=key)
    return snapshot.sort_siblings(nodes, key)
