"""What a label adds to the call of an empty module.

Labelling changes nn.Module for the rest of a process, and two processes differ by more than the
effect measured. So one process forks a child for each sample.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

import torch
from harness import Row, Sampler, in_child, interleave, statement

import recscope
from recscope._labels.automatic import label_every_module

ROUNDS = 41


class Empty(torch.nn.Module):
    def forward(self, x: object) -> object:
        return x


def _time(module: torch.nn.Module) -> float:
    sampler = statement("module(0)", 10_000, module=module)
    return statistics.median(sampler() for _ in range(5))


class Outer(torch.nn.Module):
    """Only an outermost call marks the phase forward, so a layer's call is cheaper."""

    def forward(self, layer: torch.nn.Module) -> float:
        return _time(layer)


def _time_recorded(module: torch.nn.Module, is_layer: bool = False) -> float:
    with tempfile.TemporaryDirectory() as directory, recscope.record(directory):
        for _ in range(300_000):  # Until the rings have wrapped.
            with recscope.record_function("filler"):
                pass
        ns: float = Outer()(module) if is_layer else _time(module)
        assert recscope.load(directory).stats()[-1].module_class == "Empty"
    return ns


def plain(model: torch.nn.Sequential) -> float:
    return _time(model[0])


def bystander(model: torch.nn.Sequential) -> float:
    other = torch.nn.Sequential(*(Empty() for _ in range(100)))
    recscope.label_modules(other)
    return _time(model[0])


def labelled(model: torch.nn.Sequential) -> float:
    recscope.label_modules(model)
    return _time_recorded(model[0])


def layer(model: torch.nn.Sequential) -> float:
    recscope.label_modules(model)
    return _time_recorded(model[0], is_layer=True)


def automatic(model: torch.nn.Sequential) -> float:
    label_every_module()
    model(0)
    return _time_recorded(model[0])


def _sampler(case: Callable[[torch.nn.Sequential], float]) -> Sampler:
    return lambda: in_child(lambda: case(torch.nn.Sequential(Empty())))


def rows() -> Iterator[Row]:
    output = subprocess.run([sys.executable, __file__], check=True, stdout=subprocess.PIPE).stdout
    times = json.loads(output)
    for what, case, target in [
        ("A labelled module's recorded call, against a plain one", "labelled", None),
        ("The same under run --modules", "automatic", None),
        ("The first again, as a layer inside another module's call", "layer", 1.5),
        ("An unlabelled module beside a labelled model, against alone", "bystander", 1.1),
    ]:
        yield Row(what, times[case], times["plain"], target)


if __name__ == "__main__":
    cases = (plain, bystander, labelled, layer, automatic)
    json.dump(interleave({case.__name__: _sampler(case) for case in cases}, ROUNDS), sys.stdout)
