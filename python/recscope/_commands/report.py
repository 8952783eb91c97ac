"""`recscope report`."""

import argparse

from recscope._commands import arguments
from recscope._commands.reading import read
from recscope._common.output import file_path
from recscope._reading.grouping import GROUPS
from recscope._reading.selection import SORTS, Selection
from recscope._views import close_ups, ranks, report, terminal

_CLASSES_OVERLAP = "A class's total includes the other classes inside it, so the rows overlap."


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
        choices=SORTS,
        metavar="COLUMN",
        help=f"one of {', '.join(SORTS)}; default: in the order of first call",
    )
    parser.add_argument(
        "--group",
        choices=GROUPS,
        help="add up the modules of each class, or fold layers.0, layers.1, ... into layers.*",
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
    form.add_argument("--lines", action="store_true", help="list the costliest lines of code")
    form.add_argument("--layers", action="store_true", help="show the modules of a mean step")
    form.add_argument("--operators", action="store_true", help="list the operators of a mean step")
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument(
        "--html", metavar="FILE", type=arguments.name, help="write a page that works offline"
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    if options.group == "class" and options.html is not None:
        raise ValueError("the page draws a tree, and classes form none: try --group layer")
    selection = Selection(options.depth, options.sort, options.filter, options.group)
    is_flat = options.flat and options.html is None
    snapshot, nodes = selection.apply(
        read(options.directory, options.rank, options.attempt), is_flat=is_flat
    )
    notes = [] if options.rank is not None else ranks.note_missing(snapshot)
    if options.json:
        report.print_json(snapshot, nodes)
    elif options.lines:
        report.print_lines(snapshot, options.directory)
    elif options.layers:
        close_ups.print_layers(snapshot, options.directory, options.depth)
    elif options.operators:
        close_ups.print_operators(snapshot, options.directory)
    elif options.html is not None:
        with terminal.output(file_path(options.html)) as file:
            file.write(report.format_page(snapshot, nodes, str(options.directory), notes))
    else:
        if options.group == "class" and len(nodes) > 1:
            notes.append(_CLASSES_OVERLAP)
        layout = report.Layout(options.flat, options.sort, options.filter, options.kernels)
        report.print_text(snapshot, nodes, options.directory, notes, layout)
    return 0
