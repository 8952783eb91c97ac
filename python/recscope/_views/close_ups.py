"""What `recscope report --layers` and `--operators` print."""

from pathlib import Path

from recscope._analysis.close_ups.tables import layers_of, operators_of
from recscope._analysis.diagnosis import diagnose
from recscope._analysis.facts import Facts
from recscope._reading.formatting import (
    abbreviate,
    count_of,
    elide,
    escape,
    format_duration,
    format_flops,
    format_tensors,
)
from recscope._reading.rows import Operator
from recscope._reading.snapshot import Snapshot
from recscope._views import notes, terminal
from recscope._views.text import align, format_share, indent

_LEAST_OPERATORS = 20
_LONGEST_INPUTS = 48


def describe_close_ups(facts: Facts) -> str:
    step = facts.mean_step
    if not step.close_ups:
        return "There is no close-up. The first is taken in the fourth step, unless they are off."
    if not step.steps:
        text = f"These are of a stretch of {format_duration(step.ns)}, since no step was seen."
    else:
        source = count_of(len(step.close_ups), "close-up") if step.is_whole else "a part of one"
        text = f"These are of a mean step of {format_duration(step.ns)}, divided as in {source}."
    if step.is_on_device:
        return f"{text} The times are those of the work on the device."
    if facts.pulse.uses_device:
        text += " The device was not timed, so the times are only those of launching the work."
    return text


def format_inputs(row: Operator) -> str:
    return format_tensors(row.dtypes, row.shapes)


def _flops(flops: int | None) -> str:
    return format_flops(flops) if flops else "-"


def _print(snapshot: Snapshot, directory: Path, rows: list[list[str]], spare: list[str]) -> None:
    notes.print_lead(snapshot, directory)
    if len(rows) > 1:
        terminal.print_table(align(rows, terminal.width(), spare))
        print()
    terminal.print_sentences([describe_close_ups(diagnose(snapshot).leader)])


def print_layers(snapshot: Snapshot, directory: Path, depth: int | None) -> None:
    facts = diagnose(snapshot).leader
    rows = [["layer", "class", "forward", "backward", "%", "arithmetic"]]
    for path, module_class, forward_ns, backward_ns, flops in layers_of(facts):
        if depth is None or len(path) <= depth:
            name = abbreviate(path[-1], path[-2]) if len(path) > 1 else path[-1]
            times = format_duration(forward_ns), format_duration(backward_ns or None)
            share = format_share((forward_ns + backward_ns) / facts.mean_step.ns)
            rows.append(
                [indent(name, len(path)), escape(module_class), *times, share, _flops(flops)]
            )
    _print(snapshot, directory, rows, ["class", "arithmetic"])


def print_operators(snapshot: Snapshot, directory: Path) -> None:
    facts = diagnose(snapshot).leader
    operators = operators_of(facts)
    rows = [["operator", "inputs", "calls", "time", "%", "arithmetic", "line"]]
    for row in operators:
        if len(rows) <= _LEAST_OPERATORS or 200 * row.ns >= facts.mean_step.ns:
            inputs = escape(elide(format_inputs(row), _LONGEST_INPUTS))
            line = escape(Path(row.location or "-").name)
            share = format_share(row.ns / facts.mean_step.ns)
            figures = f"{row.calls:,g}", format_duration(row.ns), share, _flops(row.flops)
            rows.append([escape(row.name), inputs, *figures, line])
    _print(snapshot, directory, rows, ["arithmetic", "calls", "inputs"])
    if hidden := len(operators) - (len(rows) - 1):
        print(f"Not shown: {count_of(hidden, 'more row')}, each under 0.5% of that.")
