"""Helpers for the tests of torch.compile and torch.export."""

import contextlib

import pytest

from support import mark, names, open_at, paths, profile

each_backend = pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])


class Recorder:
    """A backend that notes each graph's tensor operators."""

    def __init__(self):
        self.graphs = []

    def __call__(self, graph, _inputs):
        calls = [str(node.target) for node in graph.graph.nodes if node.op.startswith("call_")]
        self.graphs.append([name for name in calls if "recscope" not in name])
        return graph.forward


def no_label(*_):
    return contextlib.nullcontext()


def label_paths(profiler, of=None):
    """Without the scopes that PyTorch opens around a compiled graph."""
    own = [[n for n in path.split("/") if not n.startswith("##")] for path in paths(profiler, of)]
    if of is None:
        own = [path for path, name in zip(own, names(profiler), strict=True) if name[:2] != "##"]
    return ["/".join(path) for path in own]


def run(function, *args, times=1):
    function(*args)
    with profile() as profiler:
        for _ in range(times):
            function(*args)
        mark("after")
    assert open_at(profiler, "after") == []
    return profiler
