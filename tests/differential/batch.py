"""Runs the programs of some modules of programs/ in one process: batch.py MODULE...

Each runs in a new directory NAME, and leaves its outcome in NAME.json.
"""

import contextlib
import importlib
import json
import os
import random
import re
import sys
import traceback
import unittest
import warnings
import zipfile
from pathlib import Path

import torch
from programs import PROGRAMS, describe, digest

# What differs between any two runs: the time and the process in a line of torch's log, process
# ids, and addresses, which an export writes in decimal.
VOLATILE = re.compile(
    r"\b[DIWE]\d{3,4} \d\d:\d\d:[\d.]+( +\d+)?|pid=\d+|0x[0-9a-f]{6,}|\b\d{14,15}\b"
)


def steady(text):
    return VOLATILE.sub("*", text)


def place_of(warning):
    """nn.Module.__call__ makes a labelled call on one line, and a plain one on another."""
    code = torch.nn.Module._wrapped_call_impl.__code__
    lines = {line for _, _, line in code.co_lines()}
    is_in_call = warning.filename == code.co_filename and warning.lineno in lines
    return f"{warning.filename}:{'__call__' if is_in_call else warning.lineno}"


@contextlib.contextmanager
def output_into(path):
    """Capture by descriptor, to include what C++ and child processes write."""
    originals = {number: os.dup(number) for number in (1, 2)}
    with open(path, "w") as file:
        for number in originals:
            os.dup2(file.fileno(), number)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for number, original in originals.items():
            os.dup2(original, number)
            os.close(original)


def contents_of(path):
    if path.suffix == ".aot":
        # It holds random names, so no two are alike. A directory too may be named after recscope.
        return {"mentions of recscope": path.read_bytes().count(b"recscope")}
    with zipfile.ZipFile(path) as archive:
        return {
            name: digest(steady(archive.read(name).decode("latin-1")).encode())
            for name in archive.namelist()
            # This is a hash of the other members, with whatever is volatile in them.
            if not name.endswith("serialization_id")
        }


def reset_compiler():
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()
        dynamo.utils.counters.clear()


def graph_counts():
    if not (dynamo := sys.modules.get("torch._dynamo")):
        return {"graphs": 0, "breaks": 0}
    counters = dynamo.utils.counters
    return {
        "graphs": counters["stats"]["unique_graphs"],
        "breaks": sum(counters["graph_break"].values()),
    }


def outcome_of(function, log):
    reset_compiler()
    torch.manual_seed(0)
    random.seed(0)
    outcome = {"error": None, "result": None}
    with output_into(log), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with torch.profiler.record_function(function.__name__):
                outcome["result"] = describe(function())
        except unittest.SkipTest as reason:
            return {"skipped": str(reason)}
        except Exception:
            outcome["error"] = traceback.format_exc()
    return outcome | {
        "warnings": [
            f"{place_of(each)}: {each.category.__name__}: {steady(str(each.message))}"
            for each in caught
        ],
        "output": steady(log.read_text()).splitlines(),
        "graph counts": graph_counts(),
        "files": {path.name: contents_of(path) for path in sorted(Path().iterdir())},
    }


def main():
    root = Path.cwd()
    for module in sys.argv[1:]:
        importlib.import_module(f"programs.{module}")
        for name, function in PROGRAMS[module].items():
            (root / name).mkdir()
            os.chdir(root / name)
            outcome = outcome_of(function, root / f"{name}.log")
            (root / f"{name}.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    main()
