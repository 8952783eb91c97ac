"""What `recscope diff` prints."""

import json
import sys
from collections.abc import Sequence

from recscope._analysis.diff.scopes import Change, MemoryChange, Verdict
from recscope._reading.formatting import count_of, format_bytes, format_duration, format_path
from recscope._reading.snapshot import Snapshot
from recscope._views import terminal
from recscope._views.diff_sentences import format_gain
from recscope._views.table import format_losses
from recscope._views.text import align, indent


def label_of(change: Change | MemoryChange) -> str:
    return format_path(change.path) + ("" if change.measure == "cpu" else f" [{change.measure}]")


def _row(change: Change) -> list[str]:
    old, new = change.old, change.new
    percent = "new" if old is None else "gone" if new is None else f"{change.percent or 0:+.1f}%"
    return [
        label_of(change),
        *(format_duration(figure and figure.ns) for figure in (old, new)),
        percent,
        format_gain(change.effect_ns),
        *(f"{figure.count if figure else 0:,}" for figure in (old, new)),
    ]


def _as_json(change: Change) -> dict[str, object]:
    return {
        "path": change.path,
        "measure": change.measure,
        "old_ns": change.old and change.old.ns,
        "new_ns": change.new and change.new.ns,
        "percent": change.percent,
        "effect_ns": round(change.effect_ns),
    }


def print_json(changes: list[Change], memory: list[MemoryChange]) -> None:
    no_time = {"old_ns": None, "new_ns": None, "effect_ns": 0}
    sizes = [{**each._asdict(), "percent": each.percent, **no_time} for each in memory]
    print(json.dumps([*map(_as_json, changes), *sizes], indent=1))


def print_memory(changes: list[MemoryChange]) -> None:
    rows = [["memory", "old", "new", "change"]]
    for change in (change for change in changes if change.gain):
        sizes = (change.old_bytes, change.new_bytes)
        rows.append(
            [
                label_of(change),
                *("-" if size is None else format_bytes(size) for size in sizes),
                ("+" if change.gain > 0 else "-") + format_bytes(abs(change.gain)),
            ]
        )
    if len(rows) > 1:
        print()
        terminal.print_table(align(rows, terminal.width()))
    elif changes:
        print("\nNo scope's memory has changed.")


def print_samples(old: float, new: float) -> None:
    sizes = f"A step has {old:,.4g} samples in the old run, and {new:,.4g} in the new"
    terminal.print_sentences([f"{sizes}, so the new times are for as many as the old.", ""])


def print_steps(changes: list[Change]) -> None:
    """Print the whole step, and under it the phases."""
    rows = [["steps", "old mean", "new mean", "change", "effect"]]
    for change in sorted(changes, key=lambda change: len(change.path)):
        rows.append([indent(change.path[-1], len(change.path)), *_row(change)[1:5]])
    terminal.print_table(align(rows, terminal.width(), ["effect"]))
    print()


def print_table(changes: list[Change], snapshots: Sequence[Snapshot], by: str) -> None:
    figures = [f"old {by}", f"new {by}", "change", "effect"]
    counts = ["old count", "new count"]
    rows = [["scope", *figures, *counts], *map(_row, changes)]
    if changes:
        terminal.print_table(align(rows, terminal.width(), [*counts, "effect"]))
    for which, snapshot in zip(("old", "new"), snapshots, strict=True):
        terminal.print_sentences(f"{which} run, {loss}" for loss in format_losses(snapshot))


def print_verdict(verdict: Verdict, min_share: float) -> None:
    lines = [f"{label_of(change)} is {change.percent:.1f}% slower" for change in verdict.slower]
    lines += [
        f"{label_of(c)} is new, and adds {format_duration(c.effect_ns)}" for c in verdict.added
    ]
    if verdict.too_small:
        paths = count_of(verdict.too_small, "slower path")
        lines.append(f"passed {paths} below {min_share:g}% of the run (see --min-share)")
    sys.stdout.flush()
    for line in lines:
        print(f"recscope diff: {line}", file=sys.stderr)
