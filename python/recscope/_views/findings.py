"""The findings and the steps of a run, as the lines with which every report begins."""

from collections.abc import Sequence

from recscope._analysis.facts import Facts, in_parts, profiles_of, steps_in, time_in
from recscope._analysis.findings import Diagnosis
from recscope._reading.words import count_of, format_bytes, format_duration
from recscope._views import terminal

_BARS = "▁▂▃▄▅▆▇█"
_PLAIN_BARS = "_.-:=+*#"
_CELLS = 24


def describe_steps(diagnosis: Diagnosis) -> str:
    """Return a sentence for the title, or nothing."""
    if (facts := diagnosis.leader) is None:
        return ""
    windows = facts.steps.windows
    steps = count_of(sum(window.steps for window in windows), "step")
    span = format_duration(windows[-1].end_ns - windows[0].start_ns)
    return f"{steps} in {span}. A typical step takes {format_duration(facts.typical_ns)}."


def format_findings(diagnosis: Diagnosis, limit: int | None) -> list[str]:
    lines = []
    for number, finding in enumerate(diagnosis.findings[:limit], 1):
        lines += [f"{number}. {finding.text}", f"   {finding.advice}"]
    if limit is not None and len(diagnosis.findings) > limit:
        lines.append(f"and {count_of(len(diagnosis.findings) - limit, 'more finding')}")
    return lines + ([diagnosis.verdict] if diagnosis.verdict else [])


def _sparkline(values: Sequence[float]) -> str:
    bars = _BARS if terminal.can_show(_BARS) else _PLAIN_BARS
    top = max(*values, 1)
    return "".join(bars[round(value / top * (len(bars) - 1))] for value in values)


def format_history(facts: Facts) -> list[str]:
    """Return step time and resident memory over the run, without its warm-up."""
    parts, phases = in_parts(facts.shown_windows, _CELLS), facts.phase_totals
    cells = [profiles_of(part) for part in parts]
    total_ns = max(sum(phases.values()), 1)
    shares = [f"{name} {ns / total_ns:.0%}" for name, ns in phases.items() if 100 * ns >= total_ns]
    times = _sparkline([time_in(cell) / steps_in(cell) for cell in cells])
    lines = [f"step   {times}  {'  '.join(shares)}"]
    sizes = [max(window.rss_bytes for window in part) for part in parts]
    if any(sizes):
        lines.append(f"memory {_sparkline(sizes)}  peak {format_bytes(max(sizes))}")
    return lines


def print_findings(diagnosis: Diagnosis, limit: int | None) -> None:
    terminal.print_sentences([*format_findings(diagnosis, limit), ""], indent="   ")
    if facts := diagnosis.leader:
        terminal.print_sentences([*format_history(facts), ""], indent=" " * len("memory "))
