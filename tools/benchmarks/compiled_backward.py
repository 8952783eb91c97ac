"""How a compiled backward pass is shared among the layers, and what finding that out costs.

The peer is torch.profiler's time for each kernel, divided among the layers that PyTorch's own notes
on the kernel's operators name. It uses nothing of recscope's but the grouping into kernels.
"""

import copy
import re
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from harness import Row, interleave, statement
from torch._inductor import ir, scheduler
from transformer import Transformer, load_batch

import recscope
from recscope._compile.inductor import kernels_of

_STEPS = 5
_MOST_POINTS = 5
# The repeated blocks, and what lies beside them.
_LAYER = re.compile(r"(layers|transformer\.h)\.\d+|embed|head|lm_head|transformer\.(w[tp]e|ln_f)")
Step = Callable[[torch.nn.Module], torch.Tensor]


def _layer_of(node: torch.fx.Node) -> str | None:
    for name, _class in (node.meta.get("fwd_nn_module_stack") or {}).values():
        dotted = ".".join(re.findall(r"(?<!\w)(?!L\b|self\b|_modules\b)\w+", name))
        if _LAYER.fullmatch(dotted):
            return dotted
    return None


def _layers_of_kernels(model: torch.nn.Module, step: Step) -> list[Counter[str | None]]:
    """Compile the model. Return how many operators of each layer each backward kernel has."""
    kernels: list[Counter[str | None]] = []
    original = scheduler.Scheduler.codegen

    def codegen(self: Any) -> None:
        is_idle = ir.MultiOutput | ir.NopKernel
        kernels.clear()  # The backward graph comes last.
        for kernel in kernels_of(node for node in self.nodes if node.get_device()):
            parts = [part.node for node in kernel for part in node.get_nodes()]
            origins = {o for p in parts if not isinstance(p, is_idle) for o in p.get_origins()}
            calls = {p.fx_node for p in parts if isinstance(p, ir.ExternKernel)} & origins
            # A product that Inductor has merged with a sum has no notes, but its transposes do.
            if any("fwd_nn_module_stack" in call.meta for call in calls):
                origins = calls
            elif calls:
                origins = {
                    o for o in origins if o.target is torch.ops.aten.permute.default
                } or calls
            if origins:
                work = [o for o in origins if "fwd_nn_module_stack" in o.meta]
                kernels.append(Counter(map(_layer_of, work)) or Counter([None]))
        original(self)

    with mock.patch.object(scheduler.Scheduler, "codegen", codegen):
        step(model).backward()  # type: ignore[no-untyped-call]
    return kernels


def _kernel_times(profiler: Any) -> Iterator[list[float]]:
    for event in profiler.events():
        if event.name == "CompiledFunctionBackward":
            (graph,) = (each for each in event.cpu_children if each.name.startswith("## Call"))
            yield [1000 * each.cpu_time for each in graph.cpu_children if "empty" not in each.name]


def _shares(what: str, model: torch.nn.Module, step: Step) -> None:
    settings = {"cpp.enable_kernel_profile": True, "force_disable_caches": True}
    with recscope.label_modules(model), torch._inductor.config.patch(settings):
        compiled: Any = torch.compile(model, fullgraph=True)
        kernels = _layers_of_kernels(compiled, step)
        step(compiled).backward()  # type: ignore[no-untyped-call]
        with tempfile.TemporaryDirectory() as directory:
            with recscope.record(directory), torch.profiler.profile() as profiler:
                for _ in range(_STEPS):
                    with recscope.record_function("step"):
                        step(compiled).backward()  # type: ignore[no-untyped-call]
            ours = {row.path[-1]: row.backward_ns or 0 for row in recscope.load(directory).stats()}
    theirs: Counter[str | None] = Counter()
    for times in _kernel_times(profiler):
        for layers, ns in zip(kernels, times, strict=True):
            theirs.update({k: round(ns * n / layers.total()) for k, n in layers.items()})
    gaps = []
    for layer in sorted(filter(None, theirs)):
        shares = 100 * ours[layer] / ours["step"], 100 * theirs[layer] / theirs.total()
        gaps.append(abs(shares[0] - shares[1]))
        print(f"{f'{what}, share of {layer}':<66}{shares[0]:>16.1f}%{shares[1]:>17.1f}%")
    verdict = "met" if max(gaps) <= _MOST_POINTS else "MISSED"
    print(
        f"{what}: at most {max(gaps):.1f} points apart, and {statistics.median(gaps):.1f} in the "
        f"median. Within {_MOST_POINTS}: {verdict}"
    )


def _cost(what: str, plain: torch.nn.Module, step: Step, rounds: int) -> Row:
    # The same weights at the same addresses, which otherwise count for more than labels do.
    labelled = copy.deepcopy(plain, {id(weight): weight for weight in plain.parameters()})
    recscope.label_modules(labelled)
    samplers = {
        name: statement("step(model).backward()", 1, step=step, model=torch.compile(model))
        for name, model in (("plain", plain), ("labelled", labelled))
    }
    with tempfile.TemporaryDirectory() as directory, recscope.record(directory):
        times = interleave(samplers, rounds)
    return Row(f"{what}, recorded, every module labelled", times["labelled"], times["plain"], 1.02)


def rows() -> Iterator[Row]:
    from transformers import AutoModelForCausalLM  # type: ignore[import-not-found, unused-ignore]

    tokens = load_batch()[0]
    short = tokens[:2, :32].contiguous()
    gpt = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    gpt.loss_type = "ForCausalLM"  # Or it logs a warning, which breaks the graph.
    cases: list[tuple[str, torch.nn.Module, Step, int]] = [
        ("The demo's model", Transformer(), lambda model: model(tokens).sum(), 201),
        ("distilgpt2", gpt, lambda model: model(short, labels=short, use_cache=False).loss, 31),
    ]
    for what, model, step, rounds in cases:
        _shares(what, model, step)
        torch.compiler.reset()
        yield _cost(what, model, step, rounds)
