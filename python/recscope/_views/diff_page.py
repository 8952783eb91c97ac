"""Two runs side by side, as one HTML page that has no script and needs no network."""

from collections.abc import Iterable, Sequence
from html import escape as quote
from importlib import resources
from string import Template
from typing import NamedTuple

from recscope._analysis.diagnosis import diagnose
from recscope._analysis.diff.causes import Comparison, TimeChange
from recscope._analysis.diff.scopes import Change
from recscope._analysis.diff.settings import Setting
from recscope._analysis.steps.totals import groups_of, split_evenly, steps_in, time_in
from recscope._reading.formatting import escape, format_duration
from recscope._reading.snapshot import Snapshot
from recscope._views.diff import label_of
from recscope._views.diff_sentences import (
    format_gain,
    name_row_of_layer,
    name_row_of_line,
    name_row_of_operator,
)
from recscope._views.findings import describe_steps

_MOST_ROWS, _MOST_BARS = 20, 60
_MOST_FINDINGS = 3


class _Times(NamedTuple):
    name: str
    old_ns: float
    new_ns: float


def _cell(ns: float, most_ns: float, side: str) -> str:
    bar = f'<span style="width:{100 * ns / most_ns:.1f}%"></span>'
    return f'<td>{format_duration(ns or None)}</td><td class="bar {side}">{bar}</td>'


def _table(title: str, rows: Iterable[_Times], noise_ns: float = 0) -> str:
    shown = [row for row in rows if row.old_ns or row.new_ns][:_MOST_ROWS]
    if not shown:
        return ""
    most_ns, body = max(max(row.old_ns, row.new_ns) for row in shown), ""
    for name, old_ns, new_ns in shown:
        gain_ns = new_ns - old_ns
        way = "same" if abs(gain_ns) <= noise_ns else "slower" if gain_ns > 0 else "faster"
        body += (
            f"<tr><th>{quote(name)}</th>{_cell(old_ns, most_ns, 'old')}"
            f'{_cell(new_ns, most_ns, "new")}<td class="{way}">{format_gain(gain_ns)}</td>'
        )
    head = '<tr><th></th><th colspan="2">old</th><th colspan="2">new</th><th>change</th>'
    return f"<section><h2>{title}</h2><table><thead>{head}<tbody>{body}</table></section>"


def _changes(title: str, changes: Iterable[Change], noise_ns: float = 0) -> str:
    rows = (
        _Times(label_of(x), x.old.ns if x.old else 0, x.new.ns if x.new else 0) for x in changes
    )
    return _table(title, rows, noise_ns)


def _lines(title: str, change: TimeChange | None) -> str:
    if change is None:
        return ""
    rows = (_Times(name_row_of_line(x), x.old_ns, x.new_ns) for x in change.lines)
    return _table(title, rows, change.noise_ns)


def _step_times(snapshot: Snapshot) -> list[float]:
    parts = map(groups_of, split_evenly(diagnose(snapshot).leader.shown_windows, _MOST_BARS))
    return [time_in(part) / steps_in(part) for part in parts]


def _run(side: str, name: str, snapshot: Snapshot, most_ns: float) -> str:
    diagnosis = diagnose(snapshot)
    bars = "".join(
        f'<span style="height:{100 * ns / most_ns:.1f}%" title="{format_duration(ns)}"></span>'
        for ns in _step_times(snapshot)
    )
    caption = f"Step time from start to end, up to {format_duration(most_ns)}"
    chart = f'<div class="steps">{bars}</div><p class="hint">{caption}</p>' if bars else ""
    answers = [*diagnosis.findings, *diagnosis.opportunities][:_MOST_FINDINGS]
    said = "".join(f"<li>{quote(each.text)}</li>" for each in answers)
    return (
        f'<section class="{side}"><h2>{side}: {quote(escape(name))}</h2>'
        f"<p>{quote(describe_steps(diagnosis))}</p>{chart}<ul>{said}</ul></section>"
    )


def _facts(facts: Sequence[tuple[Setting, bool]]) -> str:
    body = ""
    for fact, differs in sorted(facts, key=lambda each: not each[1]):
        name, old, new = (quote(escape(each)) for each in fact)
        body += f'<tr class="{"differs" if differs else "same"}"><th>{name}<td>{old}<td>{new}'
    head = "<thead><tr><th><th>old<th>new"
    return f'<section><h2>Facts</h2><table class="facts">{head}<tbody>{body}</table></section>'


def render(
    runs: Sequence[tuple[str, Snapshot]],
    sentences: Sequence[str],
    comparison: Comparison,
    facts: Sequence[tuple[Setting, bool]],
    phases: Sequence[Change],
    paths: Sequence[Change],
) -> str:
    most_ns = max((ns for _, snapshot in runs for ns in _step_times(snapshot)), default=1)
    noise_ns = comparison.step.noise_ns if comparison.step else 0
    layers = sorted(comparison.layers, key=lambda row: -abs(row.gain_ns))
    operators = comparison.operators
    tables = [
        _changes("A mean step", phases, noise_ns),
        _lines("Lines, in a mean step", comparison.step),
        _table(
            "Layers",
            (_Times(name_row_of_layer(x), x.old_ns, x.new_ns) for x in layers),
            noise_ns,
        ),
        _table(
            "Operators, with their gradients",
            (_Times(name_row_of_operator(x), x.old_ns, x.new_ns) for x in operators),
            noise_ns,
        ),
        _lines("Lines outside the steps", comparison.outside),
        _changes("Scopes", paths, noise_ns),
        _facts(facts),
    ]
    sides = zip(("old", "new"), runs, strict=True)
    page = resources.files("recscope._views.page").joinpath("diff.html").read_text(encoding="utf-8")
    return Template(page).substitute(
        title=quote(escape(" and ".join(name for name, _ in runs))),
        sentences="".join(
            f'<p class="{"reason" if each.startswith(" ") else "claim"}">{quote(each.strip())}</p>'
            for each in sentences
        ),
        runs="".join(_run(side, *run, most_ns) for side, run in sides),
        tables="".join(tables),
    )
