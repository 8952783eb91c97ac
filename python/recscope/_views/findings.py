"""The findings, the stages and the steps of a run, as the lines with which every report begins."""

from collections import Counter
from collections.abc import Mapping, Sequence

from recscope._analysis import gpu
from recscope._analysis.blame import name_line, name_place
from recscope._analysis.close_ups.tables import throughput_of
from recscope._analysis.diagnosis import Diagnosis
from recscope._analysis.facts import Facts
from recscope._analysis.lines import frames_of, idle_frame
from recscope._analysis.loaders.fetches import workers_own_bytes
from recscope._analysis.steps.totals import groups_of, idle_in, split_evenly, steps_in, time_in
from recscope._reading.formatting import (
    count_of,
    escape,
    format_bytes,
    format_duration,
    format_flops,
)
from recscope._reading.steps import Group
from recscope._views import terminal
from recscope._views.text import format_share

_BARS = "▁▂▃▄▅▆▇█"
_PLAIN_BARS = "_.-:=+*#"
_CELLS = 24
_MOST_LINES = 4
MOST_OPPORTUNITIES = 2


def format_throughput(facts: Facts) -> str:
    rates, peak = throughput_of(facts), gpu.share_of_peak(facts)
    unit = "tokens" if "tokens_per_s" in rates else "samples"
    rate, flops = rates.get(f"{unit}_per_s"), rates.get("flops_per_s")
    parts = []
    if rate:
        parts.append(f"{rate:,.{0 if rate >= 100 else 1}f} {unit}/s")
    if flops:
        of_peak = f" ({format_share(peak)} of the peak)" if peak else ""
        parts.append(f"{format_flops(flops)}/s{of_peak}")
    return ", ".join(parts)


def describe_steps(diagnosis: Diagnosis) -> str:
    """Return the sentences on steps and throughput that follow the title, if there are any."""
    facts, sentences = diagnosis.leader, []
    if windows := facts.steps.windows:
        steps = count_of(sum(window.steps for window in windows), "step")
        span = format_duration(max(window.end_ns for window in windows) - windows[0].start_ns)
        sentences += [
            f"{steps} in {span}. A typical step takes {format_duration(facts.typical_ns)}."
        ]
    if rates := format_throughput(facts):
        each = " for each rank" if facts.rank is not None and len(diagnosis.processes) > 1 else ""
        sentences += [f"{rates}{each}."]
    if idling := gpu.describe_idling(facts):
        sentences += [f"{idling}."]
    if 100 * facts.life.suspended_ns >= facts.life_ns:
        sentences += [f"It was suspended for {format_duration(facts.life.suspended_ns)}."]
    return " ".join(sentences)


def format_findings(diagnosis: Diagnosis, limit: int | None) -> list[str]:
    lines = []
    for number, finding in enumerate(diagnosis.findings[:limit], 1):
        lines += [f"{number}. {finding.text}", f"   {finding.advice}"]
    if limit is not None and len(diagnosis.findings) > limit:
        lines.append(f"and {count_of(len(diagnosis.findings) - limit, 'more finding')}")
    for each in diagnosis.opportunities[: None if limit is None else MOST_OPPORTUNITIES]:
        lines += [f"Could be faster: {each.text}", f"   {each.advice}"]
    return lines + ([diagnosis.verdict] if diagnosis.verdict else [])


def _sparkline(values: Sequence[float]) -> str:
    """Draw a bar for each value. A full bar is the largest value, or 1 if all are smaller."""
    bars = _BARS if terminal.can_show(_BARS) else _PLAIN_BARS
    top = max(*values, 1)
    return "".join(bars[round(value / top * (len(bars) - 1))] for value in values)


def _shares(facts: Facts, times: Mapping[str, int]) -> str:
    """Format the times that reach 0.5%, as shares of the process's life."""
    large = {name: ns for name, ns in times.items() if 200 * ns >= facts.life_ns}
    return "  ".join(f"{name} {ns / facts.life_ns:.0%}" for name, ns in large.items())


def _format_device(facts: Facts, cells: Sequence[Sequence[Group]]) -> str:
    if (idle := gpu.idle_share(facts)) is None:
        return ""
    idling = _sparkline([idle_in(cell) / max(time_in(cell), 1) for cell in cells])
    parts = [idling, f"idle for {idle:.0%} of the steps"]
    if (used := gpu.used_bytes(facts)) and (size := facts.accelerators.memory_bytes):
        parts.append(f"{format_bytes(used)} of {format_bytes(size)}")
    if clock := (latest := facts.steps.windows[-1].series)["device_clock_mhz"]:
        parts.append(f"{clock:,} MHz")
        if facts.accelerators.number > 1:
            parts.append(f"mean use {latest['device_use_percent']}%")
    return "  ".join(parts)


def format_time(facts: Facts) -> list[str]:
    """Return where the time went: by stage, by phase and by line."""
    stages, imports_ns = facts.stages._asdict(), facts.outside.imports_ns
    stages = {"imports": imports_ns, **stages, "startup": stages["startup"] - imports_ns}
    rows = {"stages": _shares(facts, stages)}
    if 10 * stages["idle"] >= facts.life_ns and (frame := idle_frame(facts)):
        rows["stages"] += f"  (idle at {name_line(frame)})"
    parts = split_evenly(facts.shown_windows, _CELLS)
    if cells := list(map(groups_of, parts)):
        times = _sparkline([time_in(cell) / steps_in(cell) for cell in cells])
        rows["step"] = f"{times}  {_shares(facts, facts.phase_totals)}".rstrip()
        rows["gpu"] = _format_device(facts, cells)
        shares = gpu.idle_shares(facts).items()
        rows["idle"] = "  ".join(f"{escape(name)} {share:.0%}" for name, share in shares)
    lines: Counter[str] = Counter()
    for frame, _, ns in frames_of(facts):
        lines[name_place(frame)] += ns
    rows["lines"] = _shares(facts, dict(lines.most_common(_MOST_LINES)))
    sizes = [max(window.rss_bytes for window in part) for part in parts]
    if any(sizes):
        peak = max(*sizes, facts.steps.notes.peak_rss_bytes)
        rows["memory"] = f"{_sparkline(sizes)}  peak {format_bytes(peak)}"
        if size := workers_own_bytes(facts):
            rows["memory"] += f", and {format_bytes(peak + size)} with its workers"
    return [f"{name:<6} {text}" for name, text in rows.items() if text]


def print_findings(diagnosis: Diagnosis, limit: int | None) -> None:
    terminal.print_sentences([*format_findings(diagnosis, limit), ""], indent="   ")
    terminal.print_sentences([*format_time(diagnosis.leader), ""], indent=" " * len("memory "))
