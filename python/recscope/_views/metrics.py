"""A recording as metrics for Prometheus. docs/monitoring.md lists them, with their bounds."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from recscope._analysis.diagnosis import Diagnosis, diagnose
from recscope._analysis.rules import FINDING_KINDS, OPPORTUNITY_KINDS
from recscope._reading.columns import TABLE_COLUMNS, Column
from recscope._reading.formatting import format_path
from recscope._reading.memory import size_of
from recscope._reading.phases import PHASES, by_name
from recscope._reading.rows import Finding
from recscope._reading.selection import largest
from recscope._reading.snapshot import ROOT, Snapshot, State
from recscope._reading.steps import Steps
from recscope._views.scrape_state import HighWater, LabelValues
from recscope._views.summary import fold_layers

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ROLES = ("main", "rank", "loader worker", "child")

# How many ranks and scopes get series at each scrape, and how many at most in a server's life.
LOWEST_RANKS, MOST_RANKS = 16, 64
LARGEST_SCOPES, MOST_SCOPES = 20, 100
_RECENT_STEPS = 100


def _name_of(column: Column) -> str:
    stem = {"count": "calls", "total_ns": "seconds"}.get(column.name, column.name)
    is_counter = column.sum in ("total", "charged") or column.name == "allocated_bytes"
    return f"scope_{stem.replace('_ns', '_seconds')}{'_total' if is_counter else ''}"


_OF_SCOPES = {_name_of(column): column for column in TABLE_COLUMNS if column.unit != "text"}

# The help text of each metric, by its name without the prefix. Names that end in _total are
# counters, and the others are gauges.
MEANINGS = {
    "recording_readable": "Whether the directory holds a recording that can be read",
    "running": "Whether any process is still recording",
    "start_time_seconds": "When the recording began, in Unix time",
    "attempt": "How many times the job has been restarted",
    "processes": "Recorded processes. One that is gone ended without stopping its recording",
    "ranks": "Ranks that have a file",
    "idle_seconds": "The longest that an open step of a running process has made no progress",
    "read_problems": "Files that were left out, and one more if the directory mixes runs",
    "losses_total": "What the recording has dropped, cut or overwritten",
    "labels_refused": "Ranks or scopes that should have series, but found no room",
    "findings": "Findings of this kind, over the whole run",
    "finding_cost_seconds": "The wall time that the findings of this kind have cost",
    "opportunity_seconds": "What following the advice of this kind of opportunity should give back",
    "step_flops": "The arithmetic of a mean step of the process that leads the summary",
    "samples_total": "The samples that the model was given in the steps",
    "tokens_total": "The tokens that it was given",
    "steps_total": "Steps that have ended",
    "step_seconds_total": "The time of those steps",
    "phase_seconds_total": "The time of those steps in each phase, on the host",
    "device_phase_seconds_total": "The time of those steps in each phase, on the device",
    "device_idle_seconds_total": "The time of those steps in which no device had work",
    "device_throttled_seconds_total": "Their time, times the share of its clock that a GPU lost",
    "device_use_ratio": "The share of the time in which a kernel ran, by NVML",
    "device_memory_bytes": "The memory in use on the fullest device, for any process, by NVML",
    "device_clock_hertz": "The clock of the slowest device, by NVML",
    "recent_step_median_seconds": f"The median of the last {_RECENT_STEPS} steps",
    "recent_step_max_seconds": f"The longest of the last {_RECENT_STEPS} steps",
    "resident_memory_bytes": "Resident memory of the rank's largest process, loaders aside",
    "max_resident_memory_bytes": "Resident memory of the largest process of all",
    "memory_limit_used_ratio": "The largest share of this limit in use for a running process",
    "tensor_bytes": "Live tensors",
    "tensor_peak_bytes": "The most that live tensors have taken",
    "tensor_reserved_bytes": "What the device's allocator has reserved",
    **{name: column.meaning for name, column in _OF_SCOPES.items()},
}


class _Sample(NamedTuple):
    name: str
    value: float
    labels: tuple[tuple[str, str], ...]


def _sample(name: str, value: float, **labels: str) -> _Sample:
    return _Sample(name, value, tuple(labels.items()))


def _of_job(snapshot: Snapshot) -> Iterator[_Sample]:
    processes = snapshot.processes
    yield _sample("start_time_seconds", snapshot.first_ns / 1e9)
    yield _sample("attempt", max(each.attempt for each in processes))
    yield _sample("ranks", len(snapshot.rank_processes))
    counts = Counter((each.role, each.state) for each in processes)
    for role in _ROLES:
        for state in State:
            yield _sample("processes", counts[role, state], role=role, state=state.name.lower())
    running = [i for i, each in enumerate(processes) if each.state == State.RUNNING]
    idle_ns = max((snapshot.pulse_of(i).idle_ns for i in running), default=0)
    yield _sample("idle_seconds", idle_ns / 1e9)
    yield _sample("read_problems", len(snapshot.reader.problems()))
    for cause, count in snapshot.reader.losses().items():
        yield _sample("losses_total", count, cause=cause)
    if size := max(snapshot.pressure_of(i).rss_bytes for i in running or range(len(processes))):
        yield _sample("max_resident_memory_bytes", size)
    used: dict[str, float] = {}
    for index in running:
        for name, limit in snapshot.pressure_of(index).limits.items():
            used[name] = max(used.get(name, 0), limit.used_bytes / limit.size)
    for name, ratio in used.items():
        yield _sample("memory_limit_used_ratio", ratio, limit=name)


def _of_findings(findings: Sequence[Finding]) -> Iterator[_Sample]:
    """Every kind has a series, even at 0, so that its alert resolves as soon as a finding is
    gone."""
    for kind in FINDING_KINDS:
        costs = [each.cost_ns or 0 for each in findings if each.kind == kind]
        yield _sample("findings", len(costs), kind=kind)
        yield _sample("finding_cost_seconds", sum(costs) / 1e9, kind=kind)


def _of_close_ups(diagnosis: Diagnosis) -> Iterator[_Sample]:
    for kind in OPPORTUNITY_KINDS:
        costs = [each.cost_ns or 0 for each in diagnosis.opportunities if each.kind == kind]
        yield _sample("opportunity_seconds", sum(costs) / 1e9, kind=kind)
    if (step := diagnosis.leader.mean_step).is_whole and step.flops:
        yield _sample("step_flops", step.flops)


def _processes_by_rank(snapshot: Snapshot) -> dict[int, list[int]]:
    """A job without ranks is rank 0. In one with ranks, the launcher belongs to none."""
    found = defaultdict(list)
    for index, each in enumerate(snapshot.processes):
        if each.role != "loader worker" and (each.rank is not None or not snapshot.rank_processes):
            found[each.rank or 0].append(index)
    return found


def _of_steps(steps: Steps, rank: str) -> Iterator[_Sample]:
    yield _sample("steps_total", sum(each.steps for each in steps.windows), rank=rank)
    for name in ("samples", "tokens"):
        if total := sum(each.series[name] for each in steps.windows):
            yield _sample(f"{name}_total", total, rank=rank)
    host, device = Counter[str](), Counter[str]()
    for each in steps.windows:
        host.update(by_name(each.host_phases))
        device.update(by_name(each.phases))
    yield _sample("step_seconds_total", device.total() / 1e9, rank=rank)
    for phase in PHASES:
        yield _sample("phase_seconds_total", host[phase] / 1e9, rank=rank, phase=phase)
        if device != host:
            yield _sample("device_phase_seconds_total", device[phase] / 1e9, rank=rank, phase=phase)


def _of_devices(steps: Steps, rank: str, is_current: bool) -> Iterator[_Sample]:
    idle = [ns for each in steps.windows if (ns := each.device_idle_ns) is not None]
    if idle:
        yield _sample("device_idle_seconds_total", sum(idle) / 1e9, rank=rank)
    if not steps.windows or not (latest := steps.windows[-1].series)["device_clock_mhz"]:
        return
    lost_ns = sum(each.series["device_throttled_ns"] for each in steps.windows)
    yield _sample("device_throttled_seconds_total", lost_ns / 1e9, rank=rank)
    if is_current:
        yield _sample("device_use_ratio", latest["device_use_percent"] / 100, rank=rank)
        yield _sample("device_memory_bytes", latest["device_memory_bytes"], rank=rank)
        yield _sample("device_clock_hertz", latest["device_clock_mhz"] * 1e6, rank=rank)


def _of_tensors(steps: Steps, rank: str) -> Iterator[_Sample]:
    for each in steps.devices:
        yield _sample("tensor_bytes", size_of(each.holdings), rank=rank, device=each.name)
        yield _sample("tensor_peak_bytes", each.peak_bytes, rank=rank, device=each.name)
        if not each.is_host:
            yield _sample("tensor_reserved_bytes", each.reserved_bytes, rank=rank, device=each.name)


def _of_rank(snapshot: Snapshot, indices: list[int], rank: str) -> Iterator[_Sample]:
    """Yield a rank's samples. Counters are summed over all its processes, and gauges only over
    those that still run, if any do."""
    current = {i for i in indices if snapshot.processes[i].state == State.RUNNING} or set(indices)
    recent: list[tuple[int, int]] = []
    sizes = [0]
    for index in indices:
        # snapshot.steps_of would cache these, and a job may have a thousand children.
        steps = Steps(snapshot.reader.steps(index))
        yield from _of_steps(steps, rank)
        yield from _of_devices(steps, rank, is_current=index == min(current))
        timed = [step for step in steps.recent if step.device_phases]
        latest = (timed or steps.recent)[-_RECENT_STEPS:]
        recent += [(step.start_ns, step.duration_ns) for step in latest]
        if index in current:
            yield from _of_tensors(steps, rank)
            sizes.append(
                snapshot.pressure_of(index).rss_bytes or (latest[-1].rss_bytes if latest else 0)
            )
    if durations := [ns / 1e9 for _, ns in sorted(recent)[-_RECENT_STEPS:]]:
        yield _sample("recent_step_median_seconds", statistics.median(durations), rank=rank)
        yield _sample("recent_step_max_seconds", max(durations), rank=rank)
    if max(sizes):
        yield _sample("resident_memory_bytes", max(sizes), rank=rank)


class _Collected(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


class Exporter:
    """Formats the readings of one server, one at a time."""

    def __init__(self) -> None:
        self._ranks = LabelValues[int](MOST_RANKS, str)
        self._scopes = LabelValues[tuple[str, ...]](MOST_SCOPES, format_path)
        self._counters = HighWater()

    def format(self, snapshot: Snapshot | None) -> bytes:
        """`snapshot` is None while there is no recording."""
        values: dict[tuple[str, tuple[tuple[str, str], ...]], float] = defaultdict(float)
        for name, value, labels in self._samples(snapshot):
            values[name, labels] += value
        families: dict[str, Metric] = {}
        for (name, labels), value in values.items():
            stem = name.removesuffix("_total")
            if name not in families:
                kind = "gauge" if stem == name else "counter"
                families[name] = Metric(f"recscope_{stem}", f"{MEANINGS[name]}.", kind)
            held = value if stem == name else self._counters.hold((name, labels), value)
            families[name].add_sample(f"recscope_{name}", dict(labels), held)
        registry = CollectorRegistry()
        registry.register(_Collected(families.values()))
        return generate_latest(registry)

    def _samples(self, snapshot: Snapshot | None) -> Iterator[_Sample]:
        """Yield every sample. The caller adds up those with the same name and labels."""
        yield _sample("recording_readable", snapshot is not None)
        yield _sample("running", snapshot is not None and snapshot.is_running)
        findings = diagnose(snapshot).findings if snapshot else []
        yield from _of_findings(findings)
        if snapshot is not None:
            self._counters.follow(snapshot)
            yield from _of_job(snapshot)
            yield from _of_close_ups(diagnose(snapshot))
            yield from self._of_ranks(snapshot, findings)
            yield from self._of_scopes(snapshot)

    def _of_ranks(self, snapshot: Snapshot, findings: Sequence[Finding]) -> Iterator[_Sample]:
        processes = _processes_by_rank(snapshot)
        named = [each.rank for each in findings if each.rank is not None]
        refused = self._ranks.admit([*sorted(processes)[:LOWEST_RANKS], *named])
        yield _sample("labels_refused", refused, label="rank")
        for rank, label in self._ranks.labels.items():
            yield from _of_rank(snapshot, processes.get(rank, []), label)

    def _of_scopes(self, snapshot: Snapshot) -> Iterator[_Sample]:
        shown, _, nodes = fold_layers(snapshot)
        refused = self._scopes.admit(map(shown.path, largest(shown, nodes, LARGEST_SCOPES)))
        yield _sample("labels_refused", refused, label="scope")
        # A scope gets its label after its parent, so only the children of labelled scopes can have
        # one.
        found = {ROOT}
        for node in nodes:
            if shown.parents[node] in found and (
                label := self._scopes.labels.get(shown.path(node))
            ):
                found.add(node)
                for name, column in _OF_SCOPES.items():
                    if (figure := shown.scopes[node][column]) is not None:
                        scale = 1e9 if column.unit == "ns" else 1
                        yield _sample(name, figure / scale, scope=label)
