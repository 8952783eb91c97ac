"""`recscope trace`."""

import argparse
import os
import sys
from pathlib import Path

from recscope._commands import arguments
from recscope._commands.reading import read
from recscope._common.output import file_path, writing_text
from recscope._reading.formatting import escape
from recscope._reading.snapshot import Snapshot
from recscope._views import speedscope, terminal
from recscope._views.table import format_losses
from recscope._views.terminal import Progress


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "trace",
        help="write a timeline for Perfetto, or samples for speedscope",
        description="Write the recent events as Chrome trace JSON, for https://ui.perfetto.dev, "
        "or the stack samples of the whole run for https://www.speedscope.app.",
    )
    arguments.add_recording(parser)
    arguments.add_output_file(
        parser,
        ". A directory, or a name that ends in /, gets a file for each rank, as Holistic Trace "
        "Analysis reads",
    )
    parser.add_argument(
        "--slowest", action="store_true", help="only the scopes that --keep-slowest kept"
    )
    parser.add_argument(
        "--format",
        choices=["chrome", "speedscope"],
        help="default: speedscope if the name of FILE has that word, and otherwise chrome",
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    snapshot = read(options.directory, options.rank, options.attempt)
    is_named_so = "speedscope" in os.path.basename(options.output).lower()
    if options.format == "speedscope" or (options.format is None and is_named_so):
        if options.slowest:
            raise ValueError("samples are those of the whole run, so speedscope has no --slowest")
        with terminal.output(file_path(options.output)) as file:
            speedscope.write(file, snapshot, str(options.directory))
        return 0
    if options.slowest and not any(snapshot.kept_events):
        raise ValueError(
            f"{options.directory} holds no kept scopes: record with --keep-slowest NAME, "
            "where NAME is that of a scope"
        )
    output = arguments.path(options.output)
    if options.output.endswith(os.sep) or output.is_dir():
        _write_each_rank(snapshot, output, options.slowest)
    else:
        with terminal.output(output) as file:
            snapshot.reader.write_trace(file.write, None, options.slowest)
    for loss in format_losses(snapshot):
        print(f"recscope trace: {loss}", file=sys.stderr)
    return 0


def _write_each_rank(snapshot: Snapshot, directory: Path, slowest: bool) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    ranks = {process.rank for process in snapshot.processes}
    if len(ranks) > 1:
        ranks.discard(None)  # A launcher has no rank, and would pass for a second rank 0.
    names = {f"rank-{rank or 0}.json" for rank in ranks}
    if left := sorted({file.name for file in directory.glob("rank-*.json")} - names):
        print(f"recscope trace: warning: {escape(left[0])} is from another export", file=sys.stderr)
    with Progress() as progress:
        for done, rank in enumerate(ranks, 1):
            with writing_text(directory / f"rank-{rank or 0}.json") as file:
                snapshot.reader.write_trace(file.write, rank, slowest)
            progress(done, len(ranks))
