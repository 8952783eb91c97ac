"""What each profiler that a user might leave on costs the same two jobs, and what it writes.

Each runs the job in a process of its own, as its manual says. The machine's pace drifts, so the
processes take short turns.
"""

import contextlib
import functools
import importlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Client, Listener
from pathlib import Path

import torch
from harness import Row, interleave
from workloads import TITLES, WORKLOADS

_ROUNDS, _TURNS = 5, 20
_STEPS_IN_A_TURN = {"demo": 2, "overhead": 20}
_TOOLS = ("recscope", "py-spy", "torch.profiler", "TraceML")


def _take_turns(tool: str, job: str, directory: str, address: str) -> None:
    model, step = WORKLOADS[job]()
    around_a_step: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    if tool == "TraceML":
        traceml = importlib.import_module("traceml_ai")
        traceml.init(mode="auto")
        around_a_step = functools.partial(traceml.trace_step, model)
    profiler = torch.profiler.profile() if tool == "torch.profiler" else None
    with profiler or contextlib.nullcontext(), Client(address) as turns:
        while turns.recv():
            start = time.perf_counter_ns()
            for _ in range(_STEPS_IN_A_TURN[job]):
                with around_a_step():
                    step()
            turns.send(time.perf_counter_ns() - start)
    if profiler:
        profiler.export_chrome_trace(f"{directory}/trace.json")


def _command(tool: str, job: str, directory: Path, address: str) -> list[str]:
    script = [__file__, tool, job, str(directory), address]
    if tool == "recscope":
        return [sys.executable, "-m", "recscope", "run", "-qo", str(directory), *script]
    if tool == "py-spy":
        program = shutil.which(tool, path=sysconfig.get_path("scripts")) or tool
        return [program, "record", "-o", f"{directory}/profile.svg", "--", sys.executable, *script]
    if tool == "TraceML":
        launcher = Path(__file__).with_name("under_traceml.py")
        return [sys.executable, str(launcher), str(directory), *script]
    return [sys.executable, *script]


def _round(job: str) -> dict[str, tuple[float, int]]:
    """Return each one's time for all its turns, and the bytes that it wrote."""
    with tempfile.TemporaryDirectory() as scratch, Listener(f"{scratch}/turns") as listener:
        processes, connections = [], {}
        for tool in ("plain", *_TOOLS):
            Path(scratch, tool).mkdir()
            command = _command(tool, job, Path(scratch, tool), f"{scratch}/turns")
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            output = subprocess.DEVNULL if tool == "TraceML" else None  # It is talkative.
            processes.append(
                subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=output)
            )
            connections[tool] = listener.accept()

        def turn(tool: str) -> float:
            connections[tool].send(True)
            return float(connections[tool].recv())

        times = interleave({tool: functools.partial(turn, tool) for tool in connections}, _TURNS)
        for connection, process in zip(connections.values(), processes, strict=True):
            connection.send(False)
            process.wait()
        sizes = {
            tool: sum(x.stat().st_size for x in Path(scratch, tool).rglob("*") if x.is_file())
            for tool in times
        }
    return {tool: (sum(times[tool]), sizes[tool]) for tool in times}


def rows() -> Iterator[Row]:
    for job, steps in _STEPS_IN_A_TURN.items():
        rounds = [_round(job) for _ in range(_ROUNDS)]
        times = {tool: [x[tool][0] / _TURNS / steps for x in rounds] for tool in rounds[0]}
        sizes = {tool: [float(x[tool][1]) for x in rounds] for tool in _TOOLS}
        for tool in _TOOLS:
            yield Row(f"{TITLES[job]} under {tool}", times[tool], times["plain"], None)
            what = f"  Bytes for {(_TURNS + 1) * steps} steps, against recscope's"
            yield Row(what, sizes[tool], sizes["recscope"], None)


if __name__ == "__main__":
    _take_turns(*sys.argv[1:])
