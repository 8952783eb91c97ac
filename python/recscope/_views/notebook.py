"""A run as the output of a notebook's cell: small, with no script, and in the notebook's style."""

import html

from recscope._analysis.diagnosis import Diagnosis, diagnose
from recscope._reading.formatting import count_of, elide, escape
from recscope._reading.selection import largest
from recscope._reading.snapshot import Snapshot
from recscope._views import ranks
from recscope._views.findings import MOST_OPPORTUNITIES, describe_steps, format_time
from recscope._views.summary import fold_layers
from recscope._views.table import format_cells, format_losses

# These limits keep the output small, since it is saved in the notebook's file.
_MOST_FINDINGS = 10
_MOST_ROWS = 30
_LONGEST_CELL, _LONGEST_SENTENCE = 120, 1000

_NO_SCOPES = "No scope was recorded. Add labels, or call recscope.label_modules(model)."
_NAME_STYLE = ' style="text-align: left; white-space: pre"'


def format_repr(snapshot: Snapshot, title: str) -> str:
    return f"<recscope.Run {title!r}: {', '.join(ranks.facts(snapshot))}>"


def _text(text: str, longest: int = _LONGEST_SENTENCE) -> str:
    return html.escape(elide(escape(text), longest))


def _paragraph(text: str | None) -> str:
    return f"<p>{_text(text)}</p>" if text else ""


def _findings(diagnosis: Diagnosis) -> str:
    items = [
        f"<li><b>{_text(finding.text)}</b><br>{_text(finding.advice)}</li>"
        for finding in diagnosis.findings[:_MOST_FINDINGS]
    ]
    parts = [f"<ol>{''.join(items)}</ol>"] if items else []
    if hidden := len(diagnosis.findings) - len(items):
        parts.append(_paragraph(f"findings() has {count_of(hidden, 'more finding')}."))
    trades = diagnosis.opportunities[:MOST_OPPORTUNITIES]
    parts += [_paragraph(f"Could be faster: {each.text} {each.advice}") for each in trades]
    return "".join([*parts, _paragraph(diagnosis.verdict)])


def _row(tag: str, cells: list[str]) -> str:
    name, *figures = (_text(cell, _LONGEST_CELL) for cell in cells)
    rest = "".join(f"<{tag}>{figure}</{tag}>" for figure in figures)
    return f"<tr><{tag}{_NAME_STYLE}>{name}</{tag}>{rest}</tr>"


def _table(snapshot: Snapshot) -> str:
    if not snapshot.scopes:
        return _paragraph(_NO_SCOPES)
    if len(every := snapshot.select()) <= _MOST_ROWS:
        shown, candidates = snapshot, every
    else:
        shown, every, candidates = fold_layers(snapshot)
    headings, *rows = format_cells(shown, largest(shown, candidates, _MOST_ROWS))
    body = "".join(_row("td", row) for row in rows)
    table = f"<table><thead>{_row('th', headings)}</thead><tbody>{body}</tbody></table>"
    if hidden := len(every) - len(rows):
        table += _paragraph(f"table() and stats() have {count_of(hidden, 'more scope')}.")
    return table


def format_html(snapshot: Snapshot, title: str) -> str:
    diagnosis = diagnose(snapshot)
    facts = f"{', '.join(ranks.facts(snapshot))}. {describe_steps(diagnosis)}".rstrip()
    parts = [
        f"<p><b>{_text(title)}</b>: {_text(facts)}</p>",
        _findings(diagnosis),
        "<pre>" + "<br>".join(map(_text, format_time(diagnosis.leader))) + "</pre>",
        _table(snapshot),
        *map(_paragraph, [*ranks.note_missing(snapshot), *format_losses(snapshot)]),
    ]
    # Without these classes, MathJax would typeset what a name has between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
