"""What a label on each layer costs a transformer under Inductor."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from harness import Row, Sampler, interleave, statement
from transformer import Transformer, load_batch

import recscope


class _Labelled(torch.nn.Module):
    def __init__(self, name: str, layer: torch.nn.Module) -> None:
        super().__init__()
        self.name = name
        self.layer = layer

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with recscope.record_function(self.name):
            return self.layer(*args, **kwargs)


def _sampler(model: torch.nn.Module, code: str, fenced: bool = False) -> Sampler:
    compiled = torch.compile(model, fullgraph=True)
    timed = statement(code, 1, model=compiled, tokens=load_batch()[0], torch=torch)

    def sample() -> float:
        recscope.fence_compiled_scopes(fenced)
        try:
            return timed()
        finally:
            recscope.fence_compiled_scopes(False)

    return sample


def rows() -> Iterator[Row]:
    plain = Transformer()
    # The same weights at the same addresses, which otherwise count for more than labels do.
    labelled = copy.deepcopy(plain, {id(weight): weight for weight in plain.parameters()})
    labelled.layers = torch.nn.ModuleList(
        _Labelled(f"layer {index}", layer) for index, layer in enumerate(labelled.layers)
    )
    for what, code in [
        ("inference", "with torch.no_grad(): model(tokens)"),
        ("forward and backward", "model(tokens).sum().backward()"),
    ]:
        samplers = {
            "plain": _sampler(plain, code),
            "labelled": _sampler(labelled, code),
            "fenced": _sampler(labelled, code, fenced=True),
        }
        times = interleave(samplers, rounds=201)
        yield Row(f"Compiled {what}, a label a layer", times["labelled"], times["plain"], 1.02)
        yield Row(f"Compiled {what}, fenced", times["fenced"], times["plain"], None)
