"""Captured steps as Chrome trace JSON, which Perfetto opens."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from recscope._reading.captures import CapturedStep, Kind
from recscope._reading.close_ups import arguments_of, tensors_in
from recscope._reading.phases import Phase
from recscope._reading.snapshot import Snapshot
from recscope._views.ranks import name_process

# The ids of a process's extra tracks. Linux's thread ids lie between these two.
_STEPS, _SCOPES = 0, 1 << 23


def _fields(**fields: object) -> str:
    """Return the fields as JSON without braces, to be put into an event."""
    return json.dumps(fields, separators=(",", ":"))[1:-1]


def _slice(fields: str, pid: int, tid: int, start_ns: int, ns: int) -> str:
    times = f'"ts":{start_ns / 1000:.3f},"dur":{ns / 1000:.3f}'
    return f'{{"ph":"X","pid":{pid},"tid":{tid},{times},{fields}}}'


def _title(what: str, pid: int, tid: int, name: str) -> str:
    return f"{{{_fields(ph='M', name=what, pid=pid, tid=tid, ts=0, args={'name': name})}}}"


def _rows(step: CapturedStep) -> dict[Kind, Sequence[str]]:
    """For each kind of event and each of its rows, return the JSON fields that its events share."""
    places = [{}, *({"line": f"{file}:{n}", "function": name} for file, n, name in step.lines)]
    paths, layers, operators = [""], [""], [""]
    for parent, line, name, module_class in step.layers:
        paths.append(f"{paths[parent]} > {name}" if parent else name)
        layers.append(
            _fields(name=name, cat="module", args={"class": module_class, **places[line]})
        )
    for layer, line, name, arguments, is_node, device_ns in step.operators:
        args: dict[str, object] = {**places[line], **({"layer": paths[layer]} if layer else {})}
        if tensors := list(tensors_in(arguments_of(arguments))):
            args["shapes"] = ", ".join(str(list(each.shape)) for each in tensors)
            args["dtypes"] = ", ".join(each.dtype for each in tensors)
        if step.is_on_device:
            args["mean device time (us)"] = device_ns / 1000
        operators.append(_fields(name=name, cat="backward" if is_node else "cpu_op", args=args))
    phases = [_fields(name=phase.shown, cat="phase") for phase in Phase]
    return {Kind.OPERATOR: operators, Kind.LAYER: layers, Kind.PHASE: phases}


def _of_process(
    snapshot: Snapshot, index: int, steps: Iterable[CapturedStep], base_ns: int
) -> Iterator[str]:
    process, number, pid = snapshot.processes[index], snapshot.numbering_of(index), index + 1
    threads, edges = set(), []
    for step in steps:
        rows, start_ns, end_ns = _rows(step), step.start_ns - base_ns, step.end_ns
        edges += [step.start_ns, end_ns]
        name = f"step {number(step.index)}" + (" (cut short)" if step.is_cut else "")
        yield _slice(_fields(name=name, cat="step"), pid, _STEPS, start_ns, end_ns - step.start_ns)
        # Events are stored as they end. Reversing puts the outer of two that begin at once first,
        # as viewers need.
        for kind, row, tid, offset_ns, ns in reversed(step.events):
            threads.add(track := _STEPS if kind == Kind.PHASE else tid)
            yield _slice(rows[Kind(kind)][row], pid, track, start_ns + offset_ns, ns)
    if not edges:
        return
    scopes: dict[tuple[int, int], int] = {}
    for event in snapshot.finished_events(index, (min(edges), max(edges))):
        if event.start_ns >= min(edges) and not event.name.startswith("aten::"):
            track = scopes.setdefault((event.tid, event.task), _SCOPES + len(scopes))
            fields = _fields(name=event.name, cat="user_annotation", args={"args": event.args})
            yield _slice(fields, pid, track, event.start_ns - base_ns, event.duration_ns)

    def name_thread(tid: int) -> str:
        return "main thread" if tid == process.pid else f"thread {tid}"

    launches = ", which launches the device's work" if snapshot.pulse_of(index).uses_device else ""
    yield _title("process_name", pid, 0, f"{name_process(process)} ({process.host})")
    yield _title("thread_name", pid, _STEPS, "steps and phases")
    for tid in threads - {_STEPS}:
        yield _title("thread_name", pid, tid, name_thread(tid) + launches)
    for (tid, _), track in scopes.items():
        yield _title("thread_name", pid, track, f"scopes of {name_thread(tid)}")


def write(
    file: TextIO, snapshot: Snapshot, steps: dict[int, Iterable[CapturedStep]], base_ns: int
) -> None:
    """`steps` are by the index of their process. Times count from `base_ns`."""
    file.write(f'{{"displayTimeUnit":"ms","baseTimeNanoseconds":{base_ns},"traceEvents":[')
    events = (x for i, each in steps.items() for x in _of_process(snapshot, i, each, base_ns))
    file.writelines(f"{',' if count else ''}\n{event}" for count, event in enumerate(events))
    file.write("\n]}\n")
