"""The instructions of the job's own thread in the step that is all overhead, by Callgrind.

They resolve margins that timing cannot. The demo's arithmetic takes minutes a step under Valgrind,
so that job is left out. RECSCOPE_KEEP_DIR names a directory in which to keep the
profiles, for callgrind_annotate.
"""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jobs
import turns
from harness import Row, in_child

_JOB, _WARM_UP_STEPS, _STEPS = "overhead", 4, 9
_MARKER = "getloadavg"  # Callgrind ends a profile at each call of it, and nothing else calls it.


def _count(contender: turns.Contender, directory: Path) -> float:
    with contender() as step:
        for _ in range(_WARM_UP_STEPS - 1):
            step()
        for _ in range(_STEPS + 1):
            step()
            os.getloadavg()
    # Thread 1 is the job's. The median leaves out a step that was a close-up.
    files = (directory / f"{os.getpid()}.{part}-01" for part in range(2, _STEPS + 2))
    counts = sorted(int(re.findall(r"totals: (\d+)", file.read_text())[0]) for file in files)
    return counts[(len(counts) - 1) // 2]


def rows() -> Iterator[Row]:
    kept = os.environ.get("RECSCOPE_KEEP_DIR")
    with contextlib.nullcontext(kept) if kept else tempfile.TemporaryDirectory() as directory:
        valgrind = ["valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no"]
        valgrind += ["--separate-threads=yes", f"--dump-before={_MARKER}"]
        valgrind += [f"--callgrind-out-file={directory}/%p"]
        command = [*valgrind, sys.executable, __file__, directory]
        output = subprocess.check_output(command, env=jobs.ENVIRONMENT)
    yield from jobs.rows_of(_JOB, json.loads(output.splitlines()[-1]), ", in instructions")


if __name__ == "__main__":
    contenders = jobs.contenders_for(_JOB)
    control = ["callgrind_control", "--instr=on", str(os.getpid())]
    subprocess.run(control, check=True, stdout=subprocess.DEVNULL)
    figures = {
        name: [in_child(functools.partial(_count, contender, Path(sys.argv[1])))]
        for name, contender in contenders.items()
    }
    print(json.dumps(figures))
