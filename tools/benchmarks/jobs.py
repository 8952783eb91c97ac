"""What `recscope run` adds to the step of a job that has run for a minute."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator

import turns
from harness import Row, empty_observer
from workloads import TITLES, WORKLOADS, Workload

import recscope
from recscope import _C
from recscope._capture.joining import join_run

ROUNDS = {"demo": 61, "overhead": 25, "sharded": 11}
AGE_S = 60
TARGETS: dict[str, dict[str, float]] = {
    "demo": {"under run": 1.005},
    "overhead": {"under run": 1.01, "under run --modules": 1.1},
    "sharded": {"under run": 1.0},
}
# A forked child's OpenMP forgets set_num_threads, and goes by this variable.
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}

_Make = Callable[[], Workload]


@contextlib.contextmanager
def _plain(make: _Make) -> Iterator[turns.Step]:
    yield make().step


@contextlib.contextmanager
def _under_run(make: _Make, modules: bool) -> Iterator[turns.Step]:
    """As the command's sitecustomize does it, once the job has imported torch."""
    with tempfile.TemporaryDirectory() as directory:
        off = ["ops", "gpu", "follow_tasks", "memory", "keep_torch_labels"]
        plan = {"directory": directory, "modules": modules, "keep_slowest": None, "step": None}
        plan["close_ups"] = True
        join_run({**plan, **dict.fromkeys(off, False), "run": os.getpid()}, os.getpid(), True)
        turns.wrap_the_rings()
        yield make().step
        _C.stop_recording(os.getpid())
        assert recscope.load(directory).steps()


@contextlib.contextmanager
def _with_empty_callbacks(make: _Make) -> Iterator[turns.Step]:
    with empty_observer(nodes=True, ops=False):
        yield make().step


@contextlib.contextmanager
def _beside_a_thread(make: _Make) -> Iterator[turns.Step]:
    """Once a process has a second thread, malloc and shared pointers use atomic instructions."""
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    yield make().step


def contenders_for(job: str) -> dict[str, turns.Contender]:
    import torch._dynamo  # noqa: F401  # Or the first optimizer of each child would import it.

    make: _Make = WORKLOADS[job]
    if job != "sharded":  # A process group does not survive a fork.
        make = functools.cache(make)
        make()
    contenders: dict[str, turns.Contender] = {
        "plain": functools.partial(_plain, make),
        "under run": functools.partial(_under_run, make, modules=False),
    }
    if job == "overhead":
        contenders["under run --modules"] = functools.partial(_under_run, make, modules=True)
        contenders["beside an idle thread"] = functools.partial(_beside_a_thread, make)
        contenders["with empty callbacks"] = functools.partial(_with_empty_callbacks, make)
    return contenders


def rows_of(job: str, figures: dict[str, list[float]], unit: str = "") -> Iterator[Row]:
    for name in (each for each in figures if each != "plain"):
        what = f"{TITLES[job]} {name}{unit}"
        yield Row(what, figures[name], figures["plain"], TARGETS[job].get(name))


def rows() -> Iterator[Row]:
    for job in ROUNDS:
        output = subprocess.check_output([sys.executable, __file__, job], env=ENVIRONMENT)
        yield from rows_of(job, json.loads(output.splitlines()[-1]))


if __name__ == "__main__":
    (chosen,) = sys.argv[1:]
    clock = time.process_time_ns if chosen == "sharded" else time.perf_counter_ns
    times = turns.compare(
        contenders_for(chosen), ROUNDS[chosen], clock, rewarms=chosen != "demo", age_s=AGE_S
    )
    print(json.dumps(times))
