"""`recscope diff`."""

import argparse
import json
import sys
from collections.abc import Iterator
from typing import NamedTuple

from recscope._cli import arguments, terminal
from recscope._cli.reading import read
from recscope._snapshot import Snapshot
from recscope._table import CHARGED_TIMES, format_losses
from recscope._text import align, count_of, format_duration, format_path

_SLOWER = 1

_Key = tuple[tuple[str, ...], str]


class _Figure(NamedTuple):
    ns: float
    count: int  # type: ignore[assignment]
    total_ns: int
    share: float  # Of the largest total of its kind in the run.


class _Change(NamedTuple):
    path: tuple[str, ...]
    measure: str
    old: _Figure | None
    new: _Figure | None

    @property
    def percent(self) -> float | None:
        if self.old is None or self.new is None or self.old.ns == 0:
            return None
        return 100 * (self.new.ns - self.old.ns) / self.old.ns

    @property
    def effect_ns(self) -> float:
        """What the change adds to the second run."""
        if self.new is None:
            return -self.old.total_ns if self.old else 0
        if self.old is None or self.new.ns == 0:
            return self.new.total_ns
        return self.new.total_ns * (1 - self.old.ns / self.new.ns)

    @property
    def label(self) -> str:
        return format_path(self.path) + ("" if self.measure == "cpu" else f" [{self.measure}]")


def add_to(commands: arguments.Commands) -> None:
    parser = commands.add_parser(
        "diff",
        help="compare two runs",
        description="Compare the time of each path in two runs, the largest change first. "
        "The time is per call, so the runs need not be equally long.",
        epilog="Exit status: 0, 1 if --fail-above finds a slower path, and 2 on an error.",
    )
    parser.add_argument("old", metavar="OLD", type=arguments.path, help="the run to compare with")
    parser.add_argument("new", metavar="NEW", type=arguments.path, help="the run to judge")
    arguments.add_selection(parser)
    parser.add_argument(
        "--by",
        choices=["mean", "p50", "p99", "total"],
        default="mean",
        help="default: mean. Backward and GPU time have no percentiles, and are left out of those",
    )
    parser.add_argument(
        "--fail-above",
        metavar="PERCENT",
        type=arguments.amount,
        help="exit with 1 if a path has become slower by more than this",
    )
    parser.add_argument(
        "--min-share",
        metavar="PERCENT",
        type=arguments.amount,
        default=1.0,
        help="--fail-above passes a path that takes less of the new run than this (default: 1)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=_run)


def _figures(snapshot: Snapshot, options: argparse.Namespace) -> Iterator[tuple[_Key, _Figure]]:
    nodes = snapshot.select(options.depth, options.filter)
    charged = {} if options.by in ("p50", "p99") else CHARGED_TIMES
    for measure, field in {"cpu": "total_ns", **charged}.items():
        whole = "gpu_ns" if measure.startswith("gpu") else "total_ns"
        largest = max((getattr(s, whole) or 0 for s in snapshot.scopes.values()), default=0)
        for scope in map(snapshot.scopes.__getitem__, nodes):
            total_ns = getattr(scope, field)
            if not scope.count or total_ns is None:
                continue
            ns = total_ns if options.by == "total" else total_ns / scope.count
            if options.by in ("p50", "p99"):
                ns = getattr(scope, f"{options.by}_ns") or ns
            figure = _Figure(ns, scope.count, total_ns, total_ns / max(largest, 1))
            yield (snapshot.path(scope.node), measure), figure


def _row(change: _Change) -> list[str]:
    old, new = change.old, change.new
    percent = "new" if old is None else "gone" if new is None else f"{change.percent or 0:+.1f}%"
    return [
        change.label,
        *(format_duration(figure and figure.ns) for figure in (old, new)),
        percent,
        "-+"[change.effect_ns >= 0] + format_duration(abs(change.effect_ns)),
        *(f"{figure.count if figure else 0:,}" for figure in (old, new)),
    ]


def _as_json(change: _Change) -> dict[str, object]:
    return {
        "path": change.path,
        "measure": change.measure,
        "old_ns": change.old and change.old.ns,
        "new_ns": change.new and change.new.ns,
        "percent": change.percent,
        "effect_ns": round(change.effect_ns),
    }


def _run(options: argparse.Namespace) -> int:
    snapshots = read(options.old), read(options.new)
    old, new = (dict(_figures(snapshot, options)) for snapshot in snapshots)
    if options.fail_above is not None and not old.keys() & new.keys():
        raise ValueError("the runs have no path in common, so there is nothing to judge")
    changes = [_Change(*key, old.get(key), new.get(key)) for key in old | new]
    changes.sort(key=lambda change: -abs(change.effect_ns))
    if options.json:
        print(json.dumps([_as_json(change) for change in changes], indent=1))
    else:
        figures = [f"old {options.by}", f"new {options.by}", "change", "effect"]
        counts = ["old count", "new count"]
        rows = [["scope", *figures, *counts], *map(_row, changes)]
        terminal.print_table(align(rows, terminal.width(), [*counts, "effect"]))
        for which, snapshot in zip(("old", "new"), snapshots, strict=True):
            terminal.print_sentences(f"{which} run, {loss}" for loss in format_losses(snapshot))
    return 0 if options.fail_above is None else _judge(changes, options)


def _judge(changes: list[_Change], options: argparse.Namespace) -> int:
    slower = [change for change in changes if (change.percent or 0) > options.fail_above]
    failed = [c for c in slower if c.new and 100 * c.new.share >= options.min_share]
    sys.stdout.flush()
    for change in failed:
        print(f"recscope diff: {change.label} is {change.percent:.1f}% slower", file=sys.stderr)
    # No parent shows the time of a new outermost scope.
    outermost = [c for c in changes if c.new and len(c.path) == 1 and c.measure == "cpu"]
    known_ns = sum(change.new.total_ns for change in outermost if change.new and change.old)
    added = [
        change
        for change in outermost
        if change.old is None
        and 100 * change.effect_ns > max(options.fail_above, options.min_share) * known_ns
    ]
    for change in added:
        took = format_duration(change.effect_ns)
        print(f"recscope diff: {change.label} is new, and adds {took}", file=sys.stderr)
    if small := len(slower) - len(failed):
        print(
            f"recscope diff: passed {count_of(small, 'slower path')} below "
            f"{options.min_share:g}% of the run (see --min-share)",
            file=sys.stderr,
        )
    return _SLOWER if failed or added else 0
