"""What `recscope run` costs outside the job's thread: its own threads, and a helper's start."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Row, interleave

_FIRST_SECONDS, _MEASURED_SECONDS = 60, 40


def _own_cpu_ns() -> dict[str, int]:
    threads = {(x / "comm").read_text().strip(): x for x in Path("/proc/self/task").iterdir()}
    return {
        name: int((task / "schedstat").read_text().split()[0])
        for name, task in threads.items()
        if name.startswith("recscope")
    }


def _measure_threads(job: str) -> dict[str, int]:
    from workloads import WORKLOADS

    step = WORKLOADS[job]().step

    def run_for(seconds: float) -> dict[str, int]:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            step()
        return _own_cpu_ns()

    before, after = run_for(_FIRST_SECONDS), run_for(_MEASURED_SECONDS)
    return {name: ns - before.get(name, 0) for name, ns in after.items()}


def _measure_helper(has_torch: bool) -> dict[str, list[float]]:
    """A parent without torch may be a launcher, so its children sample their start."""
    if has_torch:
        import torch  # noqa: F401

    def start(environment: dict[str, str]) -> float:
        began = time.perf_counter_ns()
        subprocess.run([sys.executable, "-c", "pass"], env=environment, check=True)
        return time.perf_counter_ns() - began

    path = (x for x in os.environ["PYTHONPATH"].split(os.pathsep) if "_capture/startup" not in x)
    plain = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
    return interleave({"ours": lambda: start(dict(os.environ)), "plain": lambda: start(plain)}, 201)


def _under_run(directory: str, *arguments: str) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-m", "recscope", "run", "-qo", directory, __file__, *arguments]
    # An installed package has its bytecode, wherever this copy of it lies.
    variables = {"OMP_NUM_THREADS": "1", "PYTHONPYCACHEPREFIX": f"{directory}-bytecode"}
    variables["PYTHONDONTWRITEBYTECODE"] = ""
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE)


def rows() -> Iterator[Row]:
    from workloads import TITLES

    with tempfile.TemporaryDirectory() as scratch:
        for parent in ("job", "launcher"):
            times = json.loads(_under_run(f"{scratch}/run", parent).communicate()[0])
            what = f"Starting a Python that never imports torch, from a {parent}"
            yield Row(what, times["ours"], times["plain"], 1.2)
        running = {job: _under_run(f"{scratch}/run", job) for job in ("demo", "overhead")}
        for job, process in running.items():
            threads, core_ns = json.loads(process.communicate()[0]), _MEASURED_SECONDS * 1e9
            what = f"{TITLES[job]}: own threads, against 0.2% of a core"
            yield Row(what, [sum(threads.values())], [0.002 * core_ns], 1)
            for name, ns in threads.items():
                yield Row(f"  {name}", [ns], [0.002 * core_ns], None)


if __name__ == "__main__":
    (chosen,) = sys.argv[1:]
    is_a_parent = chosen in ("job", "launcher")
    print(json.dumps(_measure_helper(chosen == "job") if is_a_parent else _measure_threads(chosen)))
