"""What `recscope top` shows: the figures between two readings of a live run."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from recscope._analysis.diagnosis import diagnose
from recscope._reading.columns import Column
from recscope._reading.formatting import escape, format_duration
from recscope._reading.snapshot import Snapshot, State
from recscope._views import notes, ranks
from recscope._views.findings import format_findings, format_time
from recscope._views.table import DISPENSABLE, format_figure, format_losses, format_name
from recscope._views.text import align, shorten, wrap

if TYPE_CHECKING:
    import curses


_MOST_FINDINGS = 2


class Options(NamedTuple):
    title: str
    depth: int | None
    filter: str | None
    interval: float


class Sample:
    """The running totals at one moment, by path, since node numbers change between readings."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.scopes = {snapshot.path(node): scope for node, scope in snapshot.scopes.items()}
        # This includes the open scopes, or a long one would look idle until it ended.
        self.busy_ns = Counter({path: scope.total_ns for path, scope in self.scopes.items()})
        self.open_ns: dict[int, int] = {}
        for process, events in zip(snapshot.processes, snapshot.open_events, strict=True):
            for event in events:
                ns = process.last_ns - event.start_ns
                self.busy_ns[snapshot.path(event.node)] += max(ns - event.idle_ns, 0)
                if process.state == State.RUNNING:
                    self.open_ns[event.node] = max(self.open_ns.get(event.node, 0), ns)

    def is_later_than(self, other: "Sample") -> bool:
        """Whether this reading has anything new. A file from another host changes only every few
        seconds."""
        return self.snapshot.last_ns > other.snapshot.last_ns or not self.snapshot.is_running


def format_sample(
    options: Options, before: Sample | None, now: Sample, width: int | None
) -> tuple[list[str], list[str]]:
    """Return the findings with a title, and a table. With no `before`, it covers the whole run."""
    snapshot = now.snapshot
    span_ns = max(snapshot.last_ns - (before.snapshot.last_ns if before else snapshot.first_ns), 1)

    def busy_ns(node: int) -> int:
        path = snapshot.path(node)
        return max(now.busy_ns[path] - (before.busy_ns[path] if before else 0), 0)

    def gain(node: int, field: str) -> int:
        earlier = before and before.scopes.get(snapshot.path(node))
        gained = (getattr(snapshot.scopes[node], field) or 0) - (getattr(earlier, field, 0) or 0)
        return max(gained, 0)

    def cell(node: int, column: Column) -> str:
        scope = snapshot.scopes[node]
        if column.sum == "charged" and column.unit == "ns" and scope[column]:
            return f"{gain(node, column.name) / span_ns:.1%}"
        return format_figure(scope, column)

    # `busy`, `calls/s` and `mean` stand for the totals, and p99 for the spread of durations.
    shares = [column for column in snapshot.columns if column.sum == "charged"]
    whole_run = [c for c in snapshot.columns if c.name == "p99_ns" or c.sum in ("agreed", "held")]
    headings = [[column.heading for column in columns] for columns in (shares, whole_run)]
    rows = [["scope", "busy", *headings[0], "calls/s", "mean", *headings[1], "open for"]]
    nodes = snapshot.select(options.depth, options.filter)
    for node in snapshot.sort_siblings(nodes, lambda node: -busy_ns(node)):
        calls = gain(node, "count")
        rows.append(
            [
                format_name(snapshot, node),
                f"{busy_ns(node) / span_ns:.1%}",
                *(cell(node, column) for column in shares),
                f"{calls * 1e9 / span_ns:,.1f}",
                format_duration(gain(node, "total_ns") / calls if calls else None),
                *(cell(node, column) for column in whole_run),
                format_duration(now.open_ns.get(node)),
            ]
        )
    period = f"the last {format_duration(span_ns)}" if before else "the whole run"
    facts = ranks.facts(snapshot)
    if not snapshot.is_running:
        facts.append("not running")
    title = f"{escape(options.title)}: {', '.join(facts)}. Over {period}:"
    table = align(rows, width, ["calls/s" if name == "count" else name for name in DISPENSABLE])
    diagnosis = diagnose(snapshot)._replace(verdict=None)
    found = [*format_findings(diagnosis, _MOST_FINDINGS), *format_time(diagnosis.leader)]
    wrapped = (wrap(line, width, "   ") if width else [line] for line in found)
    lead = [*itertools.chain(*wrapped), title]
    return lead, [*table, *notes.note_launching(snapshot), *format_losses(snapshot)]


def watch(
    screen: "curses.window", now: Sample, sample: Callable[[], Sample], options: Options
) -> Sample:
    """Refresh until the user quits or the job ends, and return the last sample."""
    import curses

    if curses.has_colors():
        curses.use_default_colors()
    before, first_row = None, 0
    due = time.monotonic() + options.interval
    # A key that only scrolls must not format the table again.
    format_once = functools.lru_cache(1)(functools.partial(format_sample, options))
    while now.snapshot.is_running:
        height, width = screen.getmaxyx()
        lead, (heading, *rows) = format_once(before, now, width - 1)
        page = max(height - len(lead) - 1, 1)
        first_row = max(min(first_row, len(rows) - page), 0)
        screen.erase()
        for y, line in enumerate([*lead, heading, *rows[first_row:]][:height]):
            text = line.encode(screen.encoding, "replace").decode(screen.encoding)
            screen.insstr(y, 0, shorten(text, width), curses.A_REVERSE * (y == len(lead)))
        screen.timeout(max(round(1000 * (due - time.monotonic())), 0))
        key = screen.getch()
        if key in (ord("q"), ord("Q")):
            break
        moves = {curses.KEY_UP: -1, curses.KEY_DOWN: 1, curses.KEY_PPAGE: -page}
        first_row += {**moves, curses.KEY_NPAGE: page}.get(key, 0)
        if time.monotonic() >= due:
            if (latest := sample()).is_later_than(now):
                before, now = now, latest
            due = time.monotonic() + options.interval
    return now
