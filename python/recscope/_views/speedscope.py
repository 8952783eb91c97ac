"""Stack samples in the file format of https://www.speedscope.app."""

import json
from collections import Counter
from typing import Any, TextIO

from recscope import __version__
from recscope._reading.snapshot import Snapshot
from recscope._reading.steps import Steps
from recscope._views.ranks import name_process

_IDLE = "(idle)", "", 0


def write(file: TextIO, snapshot: Snapshot, name: str) -> None:
    """Write a profile for each process that has samples, first those that do the job."""
    frames: dict[tuple[str, str, int], int] = {}
    profiles: list[dict[str, Any]] = []
    for index in dict.fromkeys([*snapshot.principals, *range(len(snapshot.processes))]):
        steps, process = Steps(snapshot.reader.stacks(index)), snapshot.processes[index]
        stacks: Counter[tuple[int, ...]] = Counter()
        for frame, _, _, is_idle, ns in steps.facts.samples():
            if frame and ns:
                keys = [(each.function, each.file, each.line) for each in steps.stack(frame)]
                if is_idle:
                    keys.insert(0, _IDLE)
                stacks[tuple(frames.setdefault(key, len(frames)) for key in keys)] += ns
        if stacks:
            samples, weights = zip(*sorted(stacks.items()), strict=True)
            profiles.append(
                {
                    "type": "sampled",
                    "name": name_process(process)
                    + (f", {process.role}" if process.is_worker else ""),
                    "unit": "nanoseconds",
                    "startValue": 0,
                    "endValue": sum(weights),
                    "samples": samples,
                    "weights": weights,
                }
            )
    if not profiles:
        raise ValueError(f"{name} holds no stack samples")
    rows = [
        {"name": function, **({"file": path, "line": line} if path else {})}
        for function, path, line in frames
    ]
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": f"recscope@{__version__}",
        "name": name,
        "shared": {"frames": rows},
        "profiles": profiles,
    }
    json.dump(document, file, separators=(",", ":"))
