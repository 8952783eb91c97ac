"""The history and the stack samples of a run, as data for the page."""

import itertools
from collections import Counter, defaultdict
from typing import Any

from recscope._analysis.diagnosis import Diagnosis
from recscope._analysis.facts import Facts
from recscope._reading.phases import PHASES, Phase, by_name
from recscope._reading.snapshot import Snapshot
from recscope._views.ranks import name_process

_MOST_WORKERS = 2


def history_of(snapshot: Snapshot, diagnosis: Diagnosis) -> dict[str, Any] | None:
    for index, facts in diagnosis.processes:
        if facts is diagnosis.leader and facts.steps.windows:
            return {
                "title": name_process(snapshot.processes[index]),
                "phases": PHASES,
                "windows": _windows(snapshot, facts),
                "numbering": facts.number.entries,
                "onsets": diagnosis.onsets,
                "shares": {name: ns / facts.life_ns for name, ns in facts.phase_totals.items()},
            }
    return None


def _windows(snapshot: Snapshot, facts: Facts) -> list[dict[str, Any]]:
    return [
        {
            "first_step": window.first_step,
            "steps": window.steps,
            "at_ns": window.start_ns - snapshot.first_ns,
            "duration_ns": sum((phases := by_name(window.phases)).values()),
            "max_step_ns": window.max_step_ns,
            "phases": phases,
            "device_idle_ns": window.device_idle_ns,
            "rss_bytes": window.rss_bytes or None,
        }
        for window in facts.steps.windows
    ]


def _frames(facts: Facts) -> list[dict[str, Any]]:
    """Return the frames of the flame graph, each after its parent. Idle time is left out, and each
    import of a library is folded into one frame."""
    steps = facts.steps
    own: dict[int, Counter[str]] = defaultdict(Counter)
    for frame, phase, _, is_idle, ns in steps.facts.samples():
        if ns and frame and not is_idle:
            stack = steps.stack(frame)
            called = itertools.takewhile(lambda each: each.is_library, reversed(stack))
            imports = [
                each.parent for each in called if each.module.startswith("<frozen importlib")
            ]
            own[(imports and imports[-1]) or frame][Phase(phase).shown] += ns
    rows, pending = {}, list(own)
    while pending:
        if (frame := pending.pop()) not in rows and (row := steps.facts.frame(frame)):
            rows[frame] = row
            pending.append(row[0])
    index = {frame: i for i, frame in enumerate(sorted(rows))}
    return [
        {
            "parent": index.get(parent),
            "function": function,
            "location": f"{file}:{line}",
            "is_library": is_library,
            "ns": own.get(frame, {}),
        }
        for frame, (parent, file, line, function, is_library, _) in sorted(rows.items())
    ]


def samples_of(snapshot: Snapshot, diagnosis: Diagnosis) -> list[dict[str, Any]]:
    named = []
    for index, facts in diagnosis.processes:
        name = name_process(snapshot.processes[index])
        named.append((name, facts))
        if len(named) == 1:
            busiest = sorted(
                facts.workers.sampled, key=lambda w: -sum(x.ns for x in w.steps.loading())
            )
            named += [
                (f"worker {i} of {name}", w) for i, w in enumerate(busiest[:_MOST_WORKERS], 1)
            ]
    return [
        {"title": name, "frames": frames} for name, facts in named if (frames := _frames(facts))
    ]
