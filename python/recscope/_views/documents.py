"""A report as data: for `--json`, and for the page."""

from collections.abc import Sequence
from typing import Any

from recscope._analysis import gpu, slow_scopes
from recscope._analysis.close_ups.tables import layers_of, operators_of, throughput_of
from recscope._analysis.diagnosis import Diagnosis, diagnose
from recscope._analysis.facts import Facts
from recscope._analysis.lines import lines_of
from recscope._reading.snapshot import Snapshot, State
from recscope._views import memory, rank_heatmap, ranks, samples
from recscope._views.close_ups import describe_close_ups
from recscope._views.findings import format_throughput

_TOP_KERNELS = 10
_TOP_LINES = 100
_TOP_OPERATORS = 500


def _figures(snapshot: Snapshot, node: int) -> dict[str, Any]:
    kernels = [kernel._asdict() for kernel in snapshot.kernels[node][:_TOP_KERNELS]]
    return {**snapshot.scopes[node].figures(), "kernels": kernels}


def _device(facts: Facts) -> dict[str, Any] | None:
    if not (accelerators := facts.accelerators).number:
        return None
    latest = facts.steps.windows[-1].series if facts.steps.windows else {}
    return {
        "count": accelerators.number,
        "model": accelerators.model or None,
        "idle_share": gpu.idle_share(facts),
        "idle_shares": gpu.idle_shares(facts),
        "share_of_peak": gpu.share_of_peak(facts),
        "memory_bytes": accelerators.memory_bytes or None,
        "used_bytes": gpu.used_bytes(facts) or None,
        "use_percent": latest["device_use_percent"] if latest.get("device_clock_mhz") else None,
        "clock_mhz": latest.get("device_clock_mhz") or None,
    }


def _findings(diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        "findings": [finding._asdict() for finding in diagnosis.findings],
        "opportunities": [each._asdict() for each in diagnosis.opportunities],
        "verdict": diagnosis.verdict,
        "throughput": throughput_of(diagnosis.leader),
        "device": _device(diagnosis.leader),
        "layers": [row._asdict() for row in layers_of(diagnosis.leader)],
        "operators": [row._asdict() for row in operators_of(diagnosis.leader)[:_TOP_OPERATORS]],
        "stages": diagnosis.leader.stages._asdict(),
        "lines": [line._asdict() for line in lines_of(diagnosis.leader)[:_TOP_LINES]],
    }


def for_programs(snapshot: Snapshot, nodes: Sequence[int]) -> dict[str, Any]:
    diagnosis = diagnose(snapshot)
    return {
        **_findings(diagnosis),
        "scopes": [{"path": snapshot.path(node), **_figures(snapshot, node)} for node in nodes],
        "losses": snapshot.reader.losses(),
        "warnings": snapshot.reader.problems(),
        "processes": [
            {
                "host": process.host,
                "pid": process.pid,
                "rank": process.rank,
                "role": process.role,
                "attempt": process.attempt,
                "state": State(process.state).name.lower(),
                "behind_ns": process.behind_ns,
            }
            for process in snapshot.processes
        ],
        "collectives": [
            {"rank": rank, "total_ns": ns}
            for rank, ns in snapshot.reader.collective_times().items()
        ],
        "memory": memory.as_data(snapshot, diagnosis),
        "other_attempts": sorted(snapshot.reader.other_attempts()),
    }


def for_page(
    snapshot: Snapshot,
    nodes: Sequence[int],
    kept: list[slow_scopes.SlowScope],
    title: str,
    notes: Sequence[str],
) -> dict[str, Any]:
    """Return the data of the HTML page. `nodes` must include their parents."""
    index = {node: i for i, node in enumerate(nodes)}
    histograms = snapshot.reader.histograms()
    calls = [
        {
            "scope": index[call.event.node],
            "name": call.event.name,
            "args": call.event.args,
            "where": ranks.name_process(call.event),
            "at_ns": call.event.start_ns - snapshot.first_ns,
            "duration_ns": call.event.duration_ns,
            "typical_ns": call.parts[0].typical_ns,
            "parts": [
                {"scope": index[part.node], **part._asdict()}
                for part in call.parts
                if part.node in index
            ],
        }
        for call in kept or slow_scopes.recent_calls(snapshot)
        if call.event.node in index
    ]
    diagnosis = diagnose(snapshot)
    return {
        **_findings(diagnosis),
        "mean_step": {
            "ns": diagnosis.leader.mean_step.ns,
            "text": describe_close_ups(diagnosis.leader),
        },
        "history": samples.history_of(snapshot, diagnosis),
        "memory": memory.as_data(snapshot, diagnosis),
        "ranks": rank_heatmap.as_data(snapshot),
        "samples": samples.samples_of(snapshot, diagnosis),
        "whole_ns": snapshot.whole_ns,
        "title": title,
        "facts": [
            *ranks.facts(snapshot),
            *filter(
                None,
                [format_throughput(diagnosis.leader), gpu.describe_idling(diagnosis.leader)],
            ),
        ],
        "notes": notes,
        "columns": [column._asdict() for column in snapshot.columns],
        "scopes": [
            {
                "parent": index[snapshot.parents[node]] if snapshot.depths[node] > 1 else None,
                "name": snapshot.names[node],
                "histogram": histograms[node],
                **_figures(snapshot, node),
            }
            for node in nodes
        ],
        "slowest": {"is_kept": bool(kept), "calls": calls} if calls else None,
    }
