"""Prints recscope's cost beside its peers', and whether each target is met."""

import argparse
import importlib
import os
import platform
import sys
from pathlib import Path

from harness import HEADER

# The soak is first, since memory that other suites have freed would hide a leak.
SUITES = ["soak", "labels", "modules", "bystanders", "compiled", "recorder"]
SUITES += ["jobs", "background", "reading"]
# The first two download a model, the next two need a GPU and FUSE, and the rest take minutes.
ON_REQUEST = ["compiled_backward", "memory", "gpu", "storage", "ranks", "long_run"]
ON_REQUEST += ["close_ups", "advice", "instructions", "peers"]


def main() -> None:
    if "diagnosis" in (arguments := sys.argv[1:]):
        # It has its own options and table, and it runs each job in a new process.
        arguments.remove("diagnosis")
        scoreboard = Path(__file__).parent / "diagnosis" / "scoreboard.py"
        os.execv(sys.executable, [sys.executable, str(scoreboard), *arguments])

    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        help=f"any of {', '.join(SUITES)} (the default), {', '.join(ON_REQUEST)}; "
        "or diagnosis alone, which has its own --help",
    )
    parser.add_argument("--strict", action="store_true", help="fail if a target is missed")
    options = parser.parse_args()
    suites = options.suites or SUITES
    if unknown := set(suites) - {*SUITES, *ON_REQUEST}:
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Two lines for each profile otherwise.
    import torch

    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, Python {platform.python_version()}\n{HEADER}")
    missed = 0
    for suite in suites:
        for row in importlib.import_module(suite).rows():
            print(row, flush=True)
            missed += not row.is_met
    if options.strict and missed:
        raise SystemExit(f"targets missed: {missed}")


if __name__ == "__main__":
    main()
