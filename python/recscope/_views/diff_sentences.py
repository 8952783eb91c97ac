"""The sentences with which `recscope diff` begins."""

from collections.abc import Sequence

from recscope._analysis.blame import name_line
from recscope._analysis.close_ups.mean_step import Call
from recscope._analysis.diff.causes import Comparison, Layer, Row, TimeChange
from recscope._analysis.diff.settings import Setting
from recscope._reading.formatting import elide, escape, format_duration, format_path, format_tensors
from recscope._reading.steps import Frame

_MOST_LINES, _MOST_PARTS = 3, 2
_LONGEST_INPUTS = 60


def format_gain(ns: float) -> str:
    return ("+" if ns >= 0 else "-") + format_duration(abs(ns))


def name_row_of_line(row: Row[Frame]) -> str:
    frame = row.new or row.old
    assert frame is not None
    if row.new is None:
        return f"{name_line(frame)} (of the old run)"
    if row.old and row.old.line != frame.line:
        return f"{name_line(frame)} (was line {row.old.line})"
    return name_line(frame)


def name_row_of_layer(row: Row[Layer]) -> str:
    classes = dict.fromkeys(each.module_class for each in (row.old, row.new) if each)
    layer = row.new or row.old
    assert layer is not None
    return f"{format_path(layer.path)} ({escape(', now '.join(classes))})"


def name_row_of_operator(row: Row[list[Call]]) -> str:
    call = (row.new or row.old or [])[0]
    place = f" at {name_line(call.frame)}" if call.frame else ""
    if place and row.new is None:
        place += " of the old run"
    return escape(call.name) + place


def _times(row: Row[Frame] | Row[Layer] | Row[list[Call]]) -> str:
    old, new = format_duration(row.old_ns), format_duration(row.new_ns)
    if row.old is None or row.new is None:
        return f"{format_gain(row.gain_ns)}, and it is {'new' if row.new else 'gone'}"
    return f"{format_gain(row.gain_ns)}, from {old} to {new}"


def _how_calls_differ(old: list[Call], new: list[Call]) -> str:
    def largest_inputs(calls: list[Call]) -> str:
        tensors = max(calls, key=lambda x: x.calls * sum(t.size for t in x.tensors)).tensors
        text = format_tensors([t.dtype for t in tensors], [t.shape for t in tensors])
        return escape(elide(text, _LONGEST_INPUTS))

    text = ""
    before, after = (f"{sum(call.calls for call in calls):,.0f}" for calls in (old, new))
    if before != after:
        text += f" It has {after} calls in place of {before}."
    before, after = largest_inputs(old), largest_inputs(new)
    if before != after:
        text += f" Its inputs are {after} in place of {before}."
    return text


def _lines(change: TimeChange) -> list[str]:
    return [f"  Line {name_row_of_line(x)}: {_times(x)}." for x in change.reasons[:_MOST_LINES]]


def _of_step(comparison: Comparison, step: TimeChange, is_per_sample: bool) -> list[str]:
    old, new = format_duration(step.old_ns), format_duration(step.new_ns)
    what = "As many samples as an old step had take" if is_per_sample else "A step takes"
    if not step.has_changed:
        noise = format_duration(step.noise_ns)
        verdict = f"{what} {new}, against {old}. That is within the runs' noise of {noise}"
        return [f"No change. {verdict}.", *_lines(step)]
    factor = max(step.old_ns, step.new_ns) / max(min(step.old_ns, step.new_ns), 1)
    amount = f"{factor:.1f} times" if factor >= 2 else f"{abs(step.gain_ns) / step.old_ns:.0%}"
    way = "slower" if step.gain_ns > 0 else "faster"
    reasons = _lines(step)
    for layer in comparison.layer_reasons[:_MOST_PARTS]:
        reasons.append(f"  Layer {name_row_of_layer(layer)}: {_times(layer)}.")
    for row in [each for each in comparison.operators if step.explains(each)][:_MOST_PARTS]:
        how = _how_calls_differ(row.old, row.new) if row.old and row.new else ""
        reasons.append(f"  Operator {name_row_of_operator(row)}: {_times(row)}.{how}")
    if comparison.is_in_part:
        reasons.append("  Layers are not compared, since no close-up has covered a whole step.")
    head = f"The new run is {amount} {way}. {what} {new}, against {old}."
    return [head, *(reasons or ["  No single line, layer or operator accounts for much of that."])]


def _of_outside(outside: TimeChange, has_steps: bool) -> list[str]:
    old, new = format_duration(outside.old_ns), format_duration(outside.new_ns)
    if outside.has_changed:
        what = "The work outside the steps" if has_steps else "With no steps to compare, the job"
        return [f"{what} takes {new}, against {old}.", *_lines(outside)]
    verdict = f"No change. With no steps to compare, the job takes {new}, against {old}."
    return [] if has_steps else [verdict, *_lines(outside)]


def sentences(
    comparison: Comparison, facts: Sequence[tuple[Setting, bool]], is_per_sample: bool
) -> list[str]:
    step, outside = comparison.step, comparison.outside
    said = _of_step(comparison, step, is_per_sample) if step else []
    said += _of_outside(outside, step is not None) if outside else []
    if differences := [each for each, differs in facts if differs]:
        said.append("These facts differ:")
        said += [escape(f"  {name}: {old}, now {new}") for name, old, new in differences]
    elif any(each.name == "torch" for each, _ in facts):
        said.append("The runs have the same settings, versions and hardware.")
    return said
