"""`recscope top`."""

import argparse
import os
import sys
import time

from recscope._commands import arguments
from recscope._commands.reading import read
from recscope._reading.snapshot import read_quietly
from recscope._views import terminal
from recscope._views.top import Options, Sample, format_sample, watch

_MIN_INTERVAL_S = 0.05
_LONGEST_LAG_S = 10


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "top",
        help="watch a running job",
        description="Show what a running job has spent its time on since the last refresh.",
        epilog="Keys: q quits, and the arrows and page keys scroll. "
        "Without a terminal it prints one interval and exits.",
    )
    arguments.add_recording(parser)
    arguments.add_selection(parser)
    parser.add_argument(
        "--interval", metavar="SECONDS", type=arguments.amount, default=1.0, help="default: 1"
    )
    parser.set_defaults(run=_run)


def _run(given: argparse.Namespace) -> int:
    def sample() -> Sample:
        return Sample(read_quietly(given.directory, given.rank, given.attempt))

    interval = min(max(given.interval, _MIN_INTERVAL_S), 3600)
    options = Options(str(given.directory), given.depth, given.filter, interval)
    before, now = None, Sample(read(given.directory, given.rank, given.attempt))
    is_interactive = sys.stdout.isatty() and sys.stdin.isatty()
    if now.snapshot.is_running and is_interactive and os.environ.get("TERM", "dumb") != "dumb":
        import curses

        try:
            now = curses.wrapper(watch, now, sample, options)
        except curses.error as error:
            raise ValueError(f"cannot use this terminal: {error}") from None
        if now.snapshot.is_running:
            return 0
    elif now.snapshot.is_running:
        time.sleep(options.interval)
        before, now = now, sample()
        deadline = time.monotonic() + _LONGEST_LAG_S
        while not now.is_later_than(before) and time.monotonic() < deadline:
            time.sleep(0.2)
            now = sample()
        # If nothing has changed, this is a copy that nobody writes to, so show the whole run.
        before = before if now.is_later_than(before) else None
    lead, table = format_sample(options, before, now, terminal.width())
    terminal.print_sentences(lead)
    terminal.print_table(table)
    return 0
