"""Makes the archives that generated.json lists, and records what each computes.

Run it once under each old release of PyTorch, for example:

    micromamba create -p old -c conda-forge pytorch-cpu=1.10
    old/bin/python make_archives.py DIRECTORY

It has to stay valid for Python 3.6, and for TorchScript as of PyTorch 1.8.
"""
# ruff: noqa: UP006, UP035

import json
import os
import sys
import zipfile
from typing import List

import torch
from torch import nn
from torch.autograd.profiler import record_function

INPUT = [[1.0, 2.0, 3.0], [-1.0, 0.5, 2.0]]
EXTRA_FILES = {"config.json": '{"op": "ops.profiler._record_function_enter(name)"}'}
# The profiler lists TorchScript's own calls among the labels.
METHODS = {"forward", "defaults", "__enter__", "__exit__"}


class Block(nn.Module):
    def __init__(self, label):
        super().__init__()
        self.label = label
        self.weight = nn.Parameter(torch.arange(9.0).reshape(3, 3) / 8)

    def forward(self, x):
        with record_function(self.label):
            return torch.relu(x @ self.weight)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block("first"), Block("second"))
        self.register_buffer("offset", torch.ones(3))

    def forward(self, x):
        with record_function("net"):
            return self.blocks(x) + self.offset

    @torch.jit.export
    def project(self, x, matrix):
        handle = torch.ops.profiler._record_function_enter("project")
        y = torch.mm(x, matrix)
        torch.ops.profiler._record_function_exit(handle)
        return y


class Direct(nn.Module):
    """The mobile interpreter runs no `with`."""

    def forward(self, x):
        handle = torch.ops.profiler._record_function_enter("direct")
        y = x * 2
        torch.ops.profiler._record_function_exit(handle)
        return y


def begin(name: str):
    return torch.ops.profiler._record_function_enter(name)


def end_all(handles: List[torch.Tensor]):
    while len(handles) > 0:
        torch.ops.profiler._record_function_exit(handles.pop())


class Flow(nn.Module):
    def forward(self, x):
        handles = [begin("outer")]
        for i in range(2):
            handles.append(begin("step " + str(i)))
            x = x + 1
        end_all(handles)
        return x


def archives(release):
    x = torch.tensor(INPUT)
    yield "scripted", torch.jit.script(Net())
    yield "traced", torch.jit.trace(Net(), x, check_trace=False)
    yield "frozen", torch.jit.freeze(torch.jit.script(Net().eval()), ["project"])
    if release == "1.10":
        yield "flow", torch.jit.script(Flow())
        yield "mobile", torch.jit.script(Direct())


def hide_paths(path):
    """Debug records name this machine's directories. Blanks of the same length keep
    their pickles valid."""
    with zipfile.ZipFile(path) as archive:
        records = [(entry, archive.read(entry)) for entry in archive.infolist()]
    with zipfile.ZipFile(path, "w") as archive:
        for entry, data in records:
            for directory in (sys.prefix, os.path.dirname(os.path.abspath(__file__))):
                data = data.replace(directory.encode(), b"_" * len(directory.encode()))
            archive.writestr(entry, data)


def main(directory):
    release = ".".join(torch.__version__.split(".")[:2])
    index = os.path.join(directory, "generated.json")
    expected = {}
    if os.path.exists(index):
        with open(index) as file:
            expected = json.load(file)
    for kind, module in archives(release):
        name = "{}_{}.pt".format(kind, release.replace(".", "_"))
        save = module._save_for_lite_interpreter if kind == "mobile" else module.save
        path = os.path.join(directory, name)
        save(path, _extra_files=EXTRA_FILES)
        hide_paths(path)
        loaded, x = torch.jit.load(path), torch.tensor(INPUT)
        with torch.autograd.profiler.profile() as profiler:
            output = loaded(x)
        events = sorted(profiler.function_events, key=lambda event: event.id)
        expected[name] = {
            "producer_torch": torch.__version__,
            "input": INPUT,
            "output": output.tolist(),
            "labels": [e.name for e in events if "::" not in e.name and e.name not in METHODS],
        }
    rows = (f" {json.dumps(name)}: {json.dumps(expected[name])}" for name in sorted(expected))
    with open(index, "w") as file:
        file.write("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1])
