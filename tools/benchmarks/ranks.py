"""Findings over thousands of ranks, which write_ranks.cpp makes up."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Row

_STEPS, _FEW, _MANY = 1000, 400, 4096
_LATE = 5
_MEASURE = """
import json, re, sys, time
start = time.perf_counter_ns()
import recscope
found = recscope.load(sys.argv[1]).findings()
ns = time.perf_counter_ns() - start
peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([ns, peak, [[each.kind, each.rank, each.step] for each in found]]))
"""


def write(directory: Path, ranks: int) -> None:
    """One rank is late by 80 ms from step 300 on."""
    script = "".join(
        f"rank {rank} {ranks} node{rank // 8} 0 noise 0.03 steps 300 420 10 120 240 30 0 0 "
        f"steps {_STEPS - 300} 500 {10 + 80 * (rank == _LATE)} 120 240 30 0 0 "
        f"group 0 {ranks} {_STEPS} 0 stop "
        for rank in range(ranks)
    )
    writer = "tools/benchmarks/write_ranks"  # In the runfiles.
    subprocess.run([writer, directory], input=script, text=True, check=True)


def _measure(ranks: int) -> tuple[list[float], list[float]]:
    times, peaks = [], []
    with tempfile.TemporaryDirectory() as directory:
        write(Path(directory), ranks)
        for _ in range(3):
            output = subprocess.check_output([sys.executable, "-c", _MEASURE, directory])
            ns, peak, found = json.loads(output)
            if found != [["straggler", _LATE, 300]]:
                raise RuntimeError(f"the findings over {ranks} ranks are wrong: {found}")
            times.append(ns)
            peaks.append(peak)
    return times, peaks


def rows() -> Iterator[Row]:
    few, _ = _measure(_FEW)
    many, peaks = _measure(_MANY)
    yield Row(f"Findings over {_MANY:,} ranks / 10 s", many, [10e9] * 3, 1)
    yield Row("Their peak memory / 500 MB (bytes)", peaks, [500e6] * 3, 1)
    each = [ns / _MANY for ns in many], [ns / _FEW for ns in few]
    yield Row(f"Their time for each rank / that over {_FEW} ranks", *each, 1.2)
