"""The lines and scopes that held a process's memory, as text for a report and as data."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from recscope._analysis.blame import Blame
from recscope._analysis.diagnosis import Diagnosis
from recscope._analysis.facts import Facts
from recscope._analysis.memory import holders
from recscope._reading.formatting import format_bytes
from recscope._reading.grouping import fold_numbers, words_of
from recscope._reading.memory import Device, Holding, MemoryOccasion, Use, size_of
from recscope._reading.phases import Phase
from recscope._reading.snapshot import Snapshot
from recscope._views import terminal
from recscope._views.ranks import name_process
from recscope._views.text import align, format_share

_MOST_ROWS = 6
_KINDS = ("out_of_memory", "memory_growth")


def _fullest(snapshot: Snapshot, diagnosis: Diagnosis) -> tuple[str, Facts, list[Device]] | None:
    """Return the name, the facts and the devices of the process to show. It is the one that a
    finding on memory is about, or else the one with the highest peak."""
    ranks = [finding.rank for finding in diagnosis.findings if finding.kind in _KINDS][:1]

    def weight(device: Device) -> tuple[bool, bool, int]:
        return device.failure is not None, not device.is_host, device.peak_bytes

    tracked = [
        (snapshot.processes[index].rank in ranks, max(map(weight, facts.steps.devices)), index)
        for index, facts in diagnosis.processes
        if facts.steps.devices
    ]
    if not tracked:
        return None
    facts = dict(diagnosis.processes)[index := max(tracked)[-1]]
    name = name_process(snapshot.processes[index])
    return name, facts, sorted(facts.steps.devices, key=weight)[::-1]


def _beside_reserved(device: Device, live_bytes: int, reserved_bytes: int) -> str:
    reserved = "" if device.is_host else f" ({format_bytes(reserved_bytes)} reserved)"
    return format_bytes(live_bytes) + reserved


def _describe_peak(facts: Facts, device: Device, peak: MemoryOccasion) -> str:
    size = _beside_reserved(device, peak.live_bytes, peak.reserved_bytes)
    return (
        f"Tensors on {device.name} peaked at {size}{holders.describe_moment(facts, peak)}, "
        f"with {holders.describe_uses(facts, peak.holdings)}."
    )


def _describe_failure(facts: Facts, failure: MemoryOccasion) -> str:
    return (
        f"An allocation of {format_bytes(failure.asker.size)} failed"
        f"{holders.describe_moment(facts, failure)}, "
        f"beside {holders.describe_uses(facts, failure.holdings)}."
    )


def _format_others(facts: Facts, peak: MemoryOccasion) -> list[str]:
    """Format a table of the other tensors at the peak. Layers whose names differ only in their
    numbers share a row."""
    alike = defaultdict(list)
    for each in holders.others(peak.holdings):
        words = tuple(map(words_of, holders.path_of(facts, each)))
        alike[words, each.frame, Phase(each.phase).shown].append(each)
    rows = [["other tensors at the peak, made", "phase", "size", "%"]]
    for (_, _, phase), same in sorted(alike.items(), key=lambda x: -size_of(x[1]))[:_MOST_ROWS]:
        levels = zip(*(holders.path_of(facts, each) for each in same), strict=True)
        where = Blame(holders.frame_of(facts, same[0]), tuple(map(fold_numbers, levels))).words
        if 200 * (size := size_of(same)) >= peak.live_bytes:
            share = format_share(size / peak.live_bytes)
            rows.append([where or "outside any scope", phase, format_bytes(size), share])
    return align(rows, terminal.width()) if len(rows) > 1 else []


def print_peaks(snapshot: Snapshot, diagnosis: Diagnosis, is_brief: bool) -> None:
    if (fullest := _fullest(snapshot, diagnosis)) is None:
        return
    name, facts, devices = fullest
    whose = f"{name.capitalize()}: " if len(snapshot.rank_processes) > 1 else ""
    for device in devices[: 1 if is_brief else None]:
        if device.peak is not None and device.peak_bytes:
            terminal.print_sentences([whose + _describe_peak(facts, device, device.peak)])
            if not is_brief and device.failure:
                terminal.print_sentences([_describe_failure(facts, device.failure)])
            if not is_brief and (lines := _format_others(facts, device.peak)):
                print()
                terminal.print_table(lines)
            print()


def _holders(facts: Facts, holdings: Sequence[Holding]) -> list[dict[str, Any]]:
    return [
        {
            "use": Use(each.use).shown,
            "phase": Phase(each.phase).shown,
            "path": holders.path_of(facts, each),
            "location": (frame := holders.frame_of(facts, each)) and frame.location,
            "function": frame and frame.function,
            "bytes": each.size,
        }
        for each in sorted(holdings, key=lambda each: -each.size)
    ]


def _occasions(snapshot: Snapshot, facts: Facts, device: Device) -> list[dict[str, Any]]:
    def entry(kind: str, text: str, of: MemoryOccasion, phase: str | None) -> dict[str, Any]:
        return {
            "kind": kind,
            "text": text,
            "at_ns": of.ns - snapshot.first_ns,
            "step": None if of.step is None else facts.number(of.step),
            "phase": phase,
            "bytes": of.live_bytes,
            "reserved_bytes": None if device.is_host else of.reserved_bytes,
            "holders": _holders(facts, of.holdings),
        }

    entries = []
    if failure := device.failure:
        text = _describe_failure(facts, failure)
        entries.append(entry("failure", text, failure, Phase(failure.asker.phase).shown))
    if peak := device.peak:
        text = _describe_peak(facts, device, peak)
        entries.append(entry("peak", text, peak, Phase(peak.asker.phase).shown))
    end_ns, size = device.start_ns + len(device.levels) * device.period_ns, size_of(device.holdings)
    end = MemoryOccasion(
        end_ns, None, size, device.reserved_bytes, Holding(0, 0, 0, 0, 0), device.holdings
    )
    text = f"At the end, {device.name} had {holders.describe_uses(facts, device.holdings)}."
    return [*entries, entry("end", text, end, None)]


def as_data(snapshot: Snapshot, diagnosis: Diagnosis) -> dict[str, Any] | None:
    if (fullest := _fullest(snapshot, diagnosis)) is None:
        return None
    name, facts, devices = fullest
    return {
        "title": name,
        "devices": [
            {
                "name": device.name,
                "capacity_bytes": device.capacity_bytes or None,
                "at_ns": device.start_ns - snapshot.first_ns,
                "period_ns": device.period_ns,
                "levels": [
                    [least, most, None if device.is_host else reserved]
                    for least, most, reserved in device.levels
                ],
                "occasions": _occasions(snapshot, facts, device),
            }
            for device in devices
        ],
    }
