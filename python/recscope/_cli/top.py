"""`recscope top`."""

import argparse
import functools
import os
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING

from recscope._cli import arguments, ranks, terminal
from recscope._cli.reading import read
from recscope._reader import Reader
from recscope._snapshot import Snapshot, State
from recscope._table import CHARGED_TIMES, format_losses, shown
from recscope._text import align, escape, format_duration, indent, shorten

if TYPE_CHECKING:
    import curses

_MIN_INTERVAL_S = 0.05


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


class _Sample:
    """The running totals at one moment, by path, since node numbers change between readings."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.scopes = {snapshot.path(node): scope for node, scope in snapshot.scopes.items()}
        # With the scopes that are still open, or a long one would look idle until it ended.
        self.busy_ns = Counter({path: scope.total_ns for path, scope in self.scopes.items()})
        self.open_ns: dict[int, int] = {}
        for process, events in zip(snapshot.processes, snapshot.open_events, strict=True):
            for event in events:
                ns = process.last_ns - event.start_ns
                self.busy_ns[snapshot.path(event.node)] += ns
                if process.state == State.RUNNING:
                    self.open_ns[event.node] = max(self.open_ns.get(event.node, 0), ns)


def _format(
    options: argparse.Namespace, before: _Sample | None, now: _Sample, width: int | None
) -> list[str]:
    """Return a title, a heading and the rows. With no `before`, they cover the whole run."""
    snapshot = now.snapshot
    span_ns = max(snapshot.last_ns - (before.snapshot.last_ns if before else snapshot.first_ns), 1)

    def busy_ns(node: int) -> int:
        path = snapshot.path(node)
        return max(now.busy_ns[path] - (before.busy_ns[path] if before else 0), 0)

    def gain(node: int, field: str) -> int:
        earlier = before and before.scopes.get(snapshot.path(node))
        gained = (getattr(snapshot.scopes[node], field) or 0) - (getattr(earlier, field, 0) or 0)
        return max(gained, 0)

    shares = shown(CHARGED_TIMES, snapshot)
    rows = [["scope", "busy", *shares, "calls/s", "mean", "p99", "open for"]]
    nodes = snapshot.select(options.depth, options.filter)
    for node in snapshot.sort_siblings(nodes, lambda node: -busy_ns(node)):
        scope, calls = snapshot.scopes[node], gain(node, "count")
        rows.append(
            [
                indent(snapshot.names[node], snapshot.depths[node]),
                f"{busy_ns(node) / span_ns:.1%}",
                *(
                    f"{gain(node, field) / span_ns:.1%}" if getattr(scope, field) else "-"
                    for field in shares.values()
                ),
                f"{calls * 1e9 / span_ns:,.1f}",
                format_duration(gain(node, "total_ns") / calls if calls else None),
                format_duration(scope.p99_ns),
                format_duration(now.open_ns.get(node)),
            ]
        )
    period = f"the last {format_duration(span_ns)}" if before else "the whole run"
    facts = [*ranks.facts(snapshot), *(["not running"] * (not snapshot.is_running))]
    title = f"{escape(str(options.directory))}: {', '.join(facts)}. Over {period}:"
    table = align(rows, width, ["p99", "calls/s", "backward", "gpu-backward"])
    return [title, *table, *format_losses(snapshot)]


def _sample(options: argparse.Namespace) -> _Sample:
    return _Sample(Snapshot(Reader(os.fsencode(options.directory), False, options.rank)))


def _run(options: argparse.Namespace) -> int:
    options.interval = min(max(options.interval, _MIN_INTERVAL_S), 3600)
    before, now = None, _Sample(read(options.directory, options.rank))
    is_interactive = sys.stdout.isatty() and sys.stdin.isatty()
    if now.snapshot.is_running and is_interactive and os.environ.get("TERM", "dumb") != "dumb":
        import curses

        try:
            now = curses.wrapper(_watch, now, options)
        except curses.error as error:
            raise ValueError(f"cannot use this terminal: {error}") from None
        if now.snapshot.is_running:
            return 0
    elif now.snapshot.is_running:
        time.sleep(options.interval)
        before, now = now, _sample(options)
    title, *table = _format(options, before, now, terminal.width())
    terminal.print_sentences([title])
    terminal.print_table(table)
    return 0


def _watch(screen: "curses.window", now: _Sample, options: argparse.Namespace) -> _Sample:
    """Refresh until the user quits or the job ends, and return the last sample."""
    import curses

    if curses.has_colors():
        curses.use_default_colors()
    before, first_row = None, 0
    due = time.monotonic() + options.interval
    format_once = functools.lru_cache(1)(functools.partial(_format, options))  # Not for each key.
    while now.snapshot.is_running:
        height, width = screen.getmaxyx()
        title, heading, *rows = format_once(before, now, width - 1)
        page = max(height - 2, 1)
        first_row = max(min(first_row, len(rows) - page), 0)
        screen.erase()
        for y, line in enumerate([title, heading, *rows[first_row:]][:height]):
            text = line.encode(screen.encoding, "replace").decode(screen.encoding)
            screen.insstr(y, 0, shorten(text, width), curses.A_REVERSE * (y == 1))
        screen.timeout(max(round(1000 * (due - time.monotonic())), 0))
        key = screen.getch()
        if key in (ord("q"), ord("Q")):
            break
        moves = {curses.KEY_UP: -1, curses.KEY_DOWN: 1, curses.KEY_PPAGE: -page}
        first_row += {**moves, curses.KEY_NPAGE: page}.get(key, 0)
        if time.monotonic() >= due:
            before, now = now, _sample(options)
            due = time.monotonic() + options.interval
    return now
